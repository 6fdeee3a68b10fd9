"""The application factory."""

from fastapi import FastAPI, Security
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from volvane.app.api import catalogue, health
from volvane.app.api.auth import AuthMiddleware
from volvane.app.api.body_limit import BodyLimitMiddleware
from volvane.app.api.credentials import Authenticator
from volvane.app.api.dependencies import Services
from volvane.app.api.error_handlers import PROBLEM_RESPONSES, install_error_handlers
from volvane.app.broker import Broker
from volvane.app.db.database import Database
from volvane.app.jobs import chart_routes, report_routes, submission_routes, table_routes
from volvane.app.jobs import routes as job_routes
from volvane.app.jobs.backtest import weight_routes
from volvane.app.jobs.notifications import JobWatcher
from volvane.app.metrics import PrometheusMetrics
from volvane.app.portfolios import pages as portfolio_pages
from volvane.app.portfolios import routes as portfolio_routes
from volvane.app.prices import fit_routes, provider_routes, ticker_routes
from volvane.app.prices import routes as price_routes
from volvane.app.schedules import pages as schedule_pages
from volvane.app.schedules import routes as schedule_routes
from volvane.app.settings import VERSION, Settings
from volvane.app.watchlist import page as watchlist_page
from volvane.app.watchlist import routes as watchlist_routes
from volvane.app.web import login, pages
from volvane.app.web.forms import routes as form_routes

# This only declares the scheme in the OpenAPI document. `AuthMiddleware` enforces it.
_API_KEY_SECURITY = Security(
    HTTPBearer(auto_error=False, description="An API key, once the service has any.")
)


def create_app(settings: Settings, database: Database) -> FastAPI:
    """Build the API and the dashboard. They are the same in embedded and in server mode."""
    job_watcher = JobWatcher(database)
    authenticator = Authenticator(database)
    app = FastAPIOffline(
        title="Volvane",
        summary="An asset's investment climate, from its prices alone.",
        version=VERSION,
        lifespan=lambda _: job_watcher.run_listeners(),
        redoc_url=None,
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )
    app.state.services = Services(
        settings=settings,
        database=database,
        broker=Broker(settings.broker_url, database),
        job_watcher=job_watcher,
        authenticator=authenticator,
        metrics=PrometheusMetrics(database),
    )
    app.add_middleware(BodyLimitMiddleware)
    app.add_middleware(
        AuthMiddleware, authenticator=authenticator, allowed_origins=settings.cors_origins
    )
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location", "Retry-After"],
        )
    install_error_handlers(app)
    for module in (
        submission_routes,
        job_routes,
        report_routes,
        table_routes,
        price_routes,
        ticker_routes,
        weight_routes,
        provider_routes,
        fit_routes,
        watchlist_routes,
        chart_routes,
        portfolio_routes,
        schedule_routes,
        catalogue,
    ):
        app.include_router(module.router, dependencies=[_API_KEY_SECURITY])
    for module in (
        health,
        pages,
        form_routes,
        watchlist_page,
        portfolio_pages,
        schedule_pages,
        login,
    ):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("volvane.app.web", "static")]))
    return app
