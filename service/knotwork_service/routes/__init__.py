"""Thin routes: read a call, ask the engine, store, reply."""

from knotwork_service.routes import datasets, fit, inference, jobs, models, predict, system

ROUTERS = [module.router for module in (fit, predict, datasets, models, inference, jobs, system)]
