"""Routes that serve the matching client."""

from hashlib import sha256

from fastapi import APIRouter, Response

from daemons.control.api.common import Anyone, App, Arrived
from daemons.control.client.bundle import bundle, curl_options, script
from daemons.control.services import Services

router = APIRouter(include_in_schema=False)

_CHANGED = "The script is not the one that the console named. Copy the line from the console again."


def _script(app: Services, name: str, origin: str) -> bytes:
    return script(name, origin, app.context.config.conda_channel)


def install_lines(app: Services, origin: str) -> dict[str, str]:
    """Each runs the script only if it has the hash that the line names, so neither needs the CA to be trusted."""
    options = curl_options(origin)
    shell, powershell = (sha256(_script(app, name, origin)).hexdigest() for name in ("install.sh", "install.ps1"))
    return {
        "shell": (
            f"sh -c 's=$(curl {options} {origin}/install.sh) || exit; "
            f'case $(printf "%s\\n" "$s" | {{ sha256sum || shasum -a 256; }} 2>/dev/null) in '
            f'{shell}*) eval "$s";; *) echo "{_CHANGED}" >&2; exit 1;; esac\''
        ),
        "powershell": (
            f"& {{ $f = [IO.Path]::GetTempFileName(); try {{ curl.exe {options} -o $f {origin}/install.ps1; "
            f"if ($LASTEXITCODE) {{ throw 'Cannot reach {origin}' }}; "
            f"if ((Get-FileHash $f).Hash -ne '{powershell}') {{ throw '{_CHANGED}' }}; "
            "Invoke-Expression (Get-Content -Raw $f) } finally { Remove-Item $f } }"
        ),
    }


@router.get("/install.sh")
def shell_installer(app: App, _: Anyone, arrival: Arrived) -> Response:
    return Response(_script(app, "install.sh", arrival.origin), media_type="text/plain")


@router.get("/install.ps1")
def powershell_installer(app: App, _: Anyone, arrival: Arrived) -> Response:
    return Response(_script(app, "install.ps1", arrival.origin), media_type="text/plain")


@router.get("/install/lines")
def lines(app: App, _: Anyone, arrival: Arrived) -> dict[str, str]:
    return install_lines(app, arrival.origin)


@router.get("/install/client.tar")
def client_bundle(_: Anyone) -> Response:
    return Response(bundle(), media_type="application/octet-stream")
