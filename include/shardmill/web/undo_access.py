"""Keeps a dataset's `.undo` DAG from those who may not edit the dataset's own DAG.

Airflow judges each DAG's id apart, so a rule that keeps someone from one would let them use the other.
"""

import re

from airflow.api_fastapi.core_api.security import bearer_scheme, get_user, requires_access_dag
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shardmill.airflow.links import UNDO

_OF_UNDO = re.compile(rf"/api/v2/dags/(shardmill_[\w-]+){re.escape(UNDO)}(/|$)")


class UndoAccess:
    """Middleware for Airflow's API. It can only refuse: Airflow's own check of the request follows."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        if scope["type"] == "http" and scope["method"] != "GET" and (found := _OF_UNDO.search(scope["path"])):
            request = Request(scope)
            try:
                user = await get_user(request, None, await bearer_scheme(request))
                await run_in_threadpool(requires_access_dag("PUT", param_dag_id=found[1]), request, user)
            except HTTPException as error:
                reason = f"{error.detail}. This is for those who may edit the DAG {found[1]}."
                respond = JSONResponse({"detail": reason}, error.status_code)
        await respond(scope, receive, send)
