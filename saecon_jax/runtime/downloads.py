"""Downloads of single files into the cache, verified by hash."""

from pathlib import Path

from saecon_jax.runtime.cache import get_cache_directory

TIMEOUT_SECONDS = 30.0
"""The longest wait for a connection or for the next bytes of a response."""


def download_file(url: str, sha256: str, name: str) -> Path:
    """Downloads `url` in the calling thread, unless the cache already has the file.

    Args:
        url: The file's HTTP or HTTPS address.
        sha256: The expected hash of its content.
        name: Its path relative to the cache directory.

    Returns:
        The path of the cached file.

    Raises:
        OSError: The request failed or timed out.
        ValueError: The content does not match `sha256`.
    """
    import pooch

    path = get_cache_directory() / name
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**16)
    return Path(pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader))
