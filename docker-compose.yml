services:
  knotwork:
    build: .
    image: knotwork
    environment:
      KNOTWORK_API_KEY: ${KNOTWORK_API_KEY:?Set KNOTWORK_API_KEY to a long random secret}
      KNOTWORK_SCHEDULER: ${KNOTWORK_SCHEDULER:-}
    networks: [default, cluster]
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      timeout: 5s
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 30s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # KNOTWORK_SCHEDULER=tcp://scheduler:8786 docker compose --profile cluster up
  scheduler: &dask
    profiles: [cluster]
    image: knotwork
    pull_policy: never
    entrypoint: [dask]
    command: [scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    networks: [cluster]
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  worker:
    <<: *dask
    command: [worker, "tcp://scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    volumes:
      - data:/data:ro
    deploy:
      replicas: 2

networks:
  # Whoever reaches Dask can run code on it, so this network has no way in or out, and no port is published.
  cluster:
    internal: true

volumes:
  data:
