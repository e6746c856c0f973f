"""An image in a prompt. A file is sent by content, so a changed picture is a new trial."""

import base64
from pathlib import Path
from typing import Any

MAX_BYTES = 20 << 20
_SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def image_part(source: Any, folder: Path) -> dict[str, Any]:
    """Raises ValueError."""
    if not isinstance(source, str) or not source:
        raise ValueError("an image is a file's path or a URL, and this row has neither")
    if not source.startswith(("data:image/", "http://", "https://")):
        source = _data_url(source, folder / source)
    return {"type": "image_url", "image_url": {"url": source}}


def _data_url(shown: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(
            f"cannot read the image {shown[:200]}: {error.strerror}. Paths are relative to the eval file"
        ) from None
    # By content, so that a dataset cannot have just any file sent.
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind is None or (kind == "webp" and data[8:12] != b"WEBP"):
        raise ValueError(f"{shown} is not a PNG, JPEG, GIF or WebP image")
    if len(data) > MAX_BYTES:
        raise ValueError(f"{shown} is over {MAX_BYTES >> 20} MB. Make it smaller")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
