"""Limits above which input is rejected. They are far above what a benchmark needs; `docs/data.md` lists them."""

MAX_FILE_BYTES = 256 * 2**20  # an image, a bundle's index, a decompressed trace, a member of a bundle's archive
MAX_TEXT_BYTES = 32 * 2**20  # a table of boxes
MAX_IMAGE_PIXELS = 64 * 2**20
# OpenCV reads its limit from the environment when it is imported.
IMAGE_LIMIT_ENVIRONMENT = {"OPENCV_IO_MAX_IMAGE_PIXELS": str(MAX_IMAGE_PIXELS)}
MAX_ARCHIVE_MEMBERS = 200_000
MAX_ARCHIVE_EXPANSION_RATIO = 100  # The extracted size may be this multiple of the archive's size, plus 1 MiB.
MAX_DOWNLOAD_BYTES = 16 * 2**30  # also for each member of a downloaded archive
