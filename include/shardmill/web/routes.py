"""The page's routes. They only read, and a request can name a configured dataset but never a location."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from airflow.api_fastapi.auth.managers.models.resource_details import AccessView, DagAccessEntity
from airflow.api_fastapi.core_api.security import (
    GetUserDep,
    get_user,
    requires_access_dag,
    requires_access_view,
)
from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException

from shardmill.airflow.connections import connected
from shardmill.airflow.links import APPROVAL, UNDO, VIEW, airflow_url, page_path
from shardmill.airflow.specs import ConfiguredSpec
from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import latest, resolve
from shardmill.errors import ShardmillError, SpecError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.storage import overlapped
from shardmill.web.dataset_view import Choice, attempt, dataset_view
from shardmill.web.render import render
from shardmill.web.sample import sample_rows
from shardmill.web.specs import is_paused, served_specs
from shardmill.web.status import DatasetStatus, status
from shardmill.web.trends import trend

# Airflow does not guard a plugin's routes, and FastAPI's own /docs would escape this guard too.
app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None, default_response_class=HTMLResponse)

_DATASETS_AT_ONCE = 8
"""Reading a dataset's status is mostly waiting for its bucket."""
_HEADINGS = {401: "Please log in to Airflow", 403: "You cannot see this", 404: "Not found"}


def _passes(check: Callable[[Request, Any], None], request: Request, user: GetUserDep) -> bool:
    try:
        check(request, user)
    except HTTPException:
        return False
    return True


def _configured(name: str, request: Request, user: GetUserDep) -> ConfiguredSpec:
    # This comes first, so that a refusal says nothing of what exists.
    requires_access_dag("GET", param_dag_id=f"shardmill_{name}")(request, user)
    for entry in served_specs():
        if entry.name == name:
            return entry
    raise HTTPException(404, f'No spec configures a dataset called "{name}".')


Configured = Annotated[ConfiguredSpec, Depends(_configured)]


@app.get("/")
def datasets(request: Request, user: GetUserDep) -> HTMLResponse:
    def readable(entry: ConfiguredSpec) -> bool:
        return _passes(requires_access_dag("GET", param_dag_id=entry.dag_id), request, user)

    def find(entry: ConfiguredSpec) -> tuple[Manifest | None, DatasetStatus]:
        with _opened(entry) as folder:
            return latest(folder), _status(folder, entry)

    entries = [entry for entry in served_specs() if readable(entry)]
    found = overlapped(lambda entry: attempt(lambda: find(entry)), entries, _DATASETS_AT_ONCE)
    return _page("datasets.html", datasets=list(zip(entries, found, strict=True)))


@app.get("/open/{name}")
def open_dataset(entry: Configured, request: Request, user: GetUserDep) -> RedirectResponse:
    """Lead to a dataset's page. Airflow's UI frames it only for those who may list its plugins."""
    page = f"{page_path()}/datasets/{entry.name}"
    framed = _passes(requires_access_view(AccessView.PLUGINS), request, user)
    return RedirectResponse(f"{airflow_url()}/plugin/{VIEW}{page}" if framed else page)


@app.get("/datasets/{name}")
def dataset(
    entry: Configured, choice: Annotated[Choice, Query()], request: Request, user: GetUserDep
) -> HTMLResponse:
    """Show a dataset. Its buttons call Airflow's own API, which checks the visitor's rights again."""
    may_undo = all(
        _passes(requires_access_dag("POST", DagAccessEntity.RUN, dag_id), request, user)
        for dag_id in (entry.dag_id, entry.dag_id + UNDO)
    )
    with _opened(entry) as folder:
        view = {"status": _status(folder, entry), **dataset_view(folder, choice)}
        return _page("dataset.html", name=entry.name, entry=entry, may_undo=may_undo, **view)


@app.get("/datasets/{name}/build")
def build(entry: Configured) -> HTMLResponse:
    """Show the builds under way and the problems. An open page asks for this every few seconds."""
    with _opened(entry) as folder:
        return _page("build.html", status=_status(folder, entry), entry=entry)


@app.get("/datasets/{name}/sample")
def sample(entry: Configured, version: int) -> HTMLResponse:
    """Show a few rows. They are fetched after the page, since decoding them loads the compiled kernels."""
    with _opened(entry) as folder:
        return _page("sample.html", sample=attempt(lambda: sample_rows(folder, resolve(folder, version))))


@app.get("/datasets/{name}/trends")
def trends(entry: Configured, version: int) -> HTMLResponse:
    """Show the charts over versions. They are fetched after the page, since each version is compared."""
    with _opened(entry) as folder:
        return _page("trends.html", points=attempt(lambda: trend(folder)), shown_version=version, entry=entry)


@app.exception_handler(HTTPException)
def _refused(request: Request, error: HTTPException) -> HTMLResponse:
    return _error(
        error.status_code, error.detail, back_to=request.url.path if error.status_code == 401 else ""
    )


@app.exception_handler(RequestValidationError)
def _malformed(_request: Request, error: RequestValidationError) -> HTMLResponse:
    return _error(400, " ".join(f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()))


@app.exception_handler(ShardmillError)
def _failed(_request: Request, error: ShardmillError) -> HTMLResponse:
    return _error(404 if isinstance(error, UsageError) else 500, error.worded("airflow"))


@contextmanager
def _opened(entry: ConfiguredSpec) -> Iterator[Folder]:
    spec = entry.spec
    if spec is None or spec.destination is None:
        raise SpecError(str(entry.error))
    with connected(spec.connections):
        yield Folder(spec.destination)


def _status(folder: Folder, entry: ConfiguredSpec) -> DatasetStatus:
    return status(folder, entry.spec, paused=is_paused(entry.dag_id))


def _error(code: int, message: str, back_to: str = "") -> HTMLResponse:
    heading = _HEADINGS.get(code, "This cannot be shown")
    return _page("error.html", code, heading=heading, message=message, back_to=back_to)


def _page(template: str, code: int = 200, **values: Any) -> HTMLResponse:
    places = {"root": page_path(), "airflow": airflow_url(), "view": VIEW, "approval": APPROVAL, "undo": UNDO}
    html = render(template, front_end="airflow", **places, **values)
    return HTMLResponse(html, code, {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
