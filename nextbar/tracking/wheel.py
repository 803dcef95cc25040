"""This installation of nextbar as a wheel, for a registered model to carry.

The package of this name on PyPI is not ours, so a model's requirements must never ask for it there.
"""

import base64
import hashlib
import io
import zipfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import nextbar

WHEEL_NAME = f"nextbar-{nextbar.__version__}-py3-none-any.whl"


@cache
def own_wheel() -> bytes:
    package, info = Path(nextbar.__file__).parent, f"nextbar-{nextbar.__version__}.dist-info"
    paths = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    headers = ["Metadata-Version: 2.1", "Name: nextbar", f"Version: {nextbar.__version__}"]
    headers += [f"Requires-Dist: {one}" for one in distribution("nextbar").requires or () if "extra ==" not in one]
    files[f"{info}/METADATA"] = "\n".join([*headers, ""]).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: nextbar\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_checksum(content)},{len(content)}" for name, content in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return packed.getvalue()


def _checksum(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
