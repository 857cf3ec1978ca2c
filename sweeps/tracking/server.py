"""MLflow's server for the embedded store, whose page gives each sweep its view. `ui` runs it in a process of its own.

MLflow keeps a page's columns in the browser, and forgets a saved view at the next click. So the views are put into the
browser's storage as the page loads. This is the one use of MLflow's server module and of that storage's names.
Where the module has changed, `mlflow server` serves MLflow's own page.
"""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn
from flask import request
from jinja2.utils import htmlsafe_json_dumps

from sweeps.environment import without_gc
from sweeps.tracking.view import VIEW_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A view is put there once, so that a person's own changes last until the sweep's rules give another.
# Left alone, MLflow would also open in its pages for language models, with a chat panel over a quarter of the screen,
# and fold a description to its first lines. That is unfolded once each time it is shown.
_SCRIPT = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
for (const [id, view] of Object.entries(%s)) {
  if (localStorage.getItem(`uqsweep-view-${id}`) !== view) {
    localStorage.setItem(`MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`, JSON.parse(view).state);
    localStorage.setItem(`uqsweep-view-${id}`, view);
  }
}
const unfolded = new WeakSet();
const unfolding = '[data-component-id$="metadata_editor.expand_button"], [data-testid="show-comment-toggle"]';
new MutationObserver(() => {
  for (const button of document.querySelectorAll(unfolding)) {
    if (!unfolded.has(button)) button.click();
    unfolded.add(button);
  }
}).observe(document, { childList: true, subtree: true });
</script>"""
_WHOLE_NUMBER = re.compile(r"""(?P<key>params\.(\w+|`[^`]+`)) *!?= *["'](?P<number>\d+)(?=["'])""")


def _page(client: "MlflowClient", index: Path) -> str:
    views = {each.experiment_id: each.tags[VIEW_TAG] for each in client.search_experiments() if VIEW_TAG in each.tags}
    return index.read_text("utf-8").replace("</head>", f"{_SCRIPT % htmlsafe_json_dumps(views)}</head>", 1)


def _respell_search(client: "MlflowClient") -> None:
    """Let `params.beta = "1"` find "1.0". The terminal writes it the short way, and MLflow compares text."""
    search = request.get_json(force=True, silent=True) if request.path.endswith("/runs/search") else None
    if not (isinstance(search, dict) and search.get("filter") and search.get("experiment_ids")):
        return

    def as_stored(clause: re.Match[str]) -> str:
        as_typed = f"{clause['key']} = '{clause['number']}'"
        is_stored = client.search_runs(search["experiment_ids"], as_typed, max_results=1)
        return clause[0] if is_stored else f"{clause[0]}.0"

    search["filter"] = _WHOLE_NUMBER.sub(as_stored, search["filter"])  # Flask hands MLflow this same object.


def _serve(uri: str, artifacts: str, host: str, port: str) -> None:
    try:
        with without_gc():
            from mlflow import MlflowClient, server

            os.environ[server.BACKEND_STORE_URI_ENV_VAR] = uri  # As `mlflow server` hands them to its workers.
            os.environ[server.ARTIFACTS_DESTINATION_ENV_VAR] = artifacts
            os.environ[server.SERVE_ARTIFACTS_ENV_VAR] = "true"
            os.environ[server.ARTIFACT_ROOT_ENV_VAR] = "mlflow-artifacts:/"
            from mlflow.server.fastapi_app import app

        client, index = MlflowClient(uri), Path(str(server.app.static_folder), "index.html")
        server.app.before_request(lambda: _page(client, index) if request.path == "/" and index.is_file() else None)
        server.app.before_request(lambda: _respell_search(client))
    except (ImportError, AttributeError):
        command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1", "--host", host, "--port", port]
        os.execv(sys.executable, [*command, "--backend-store-uri", uri, "--artifacts-destination", artifacts])
    uvicorn.run(app, host=host, port=int(port), log_level="warning")


if __name__ == "__main__":
    _serve(*sys.argv[1:])
