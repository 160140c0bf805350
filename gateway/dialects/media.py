"""Images and documents, which the neutral model holds as web addresses or `data:` URLs."""

from gateway.conversation.messages import Document, Image

PDF = "application/pdf"


def data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def file_url(file_data: str) -> str:
    """OpenAI's `file_data` is a `data:` URL or a bare base64 PDF."""
    return file_data if file_data.startswith("data:") else data_url(PDF, file_data)


def inline(media: Image | Document) -> tuple[str, str] | None:
    """The media type and base64 data, unless the content is behind a web address."""
    if not media.url.startswith("data:"):
        return None
    header, _, data = media.url.partition(",")
    return header.removeprefix("data:").partition(";")[0], data
