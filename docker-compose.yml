services:
  knotwork:
    build: .
    image: knotwork
    environment:
      KNOTWORK_API_KEY: ${KNOTWORK_API_KEY:?Set KNOTWORK_API_KEY to a long random secret}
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

volumes:
  data:
