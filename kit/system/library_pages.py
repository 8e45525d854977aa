"""List a process's resident shared-library pages, and make them resident in a forked child.

After a fork, those pages do not count in the child's resident set size until the child accesses them.
"""

import ctypes
import mmap
import os
import re

PAGE_MAP_PATH = "/proc/self/pagemap"
ENTRY_BYTES = 8  # A page map entry is a little-endian number whose top bit says that the page is present.
AddressRange = tuple[int, int]  # A start address, and a length in bytes.


def can_read_page_map() -> bool:
    return os.access(PAGE_MAP_PATH, os.R_OK)


def list_mapped_files(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return sorted(set(re.findall(rb" (/.*)$", maps.read(), re.MULTILINE)))


def list_resident_ranges() -> list[AddressRange]:
    if not can_read_page_map():
        return []
    address_ranges = []
    with open("/proc/self/maps", "rb") as maps, open(PAGE_MAP_PATH, "rb", buffering=0) as page_map:
        for file_mapping in re.finditer(rb"^(\w+)-(\w+) r..p \S+ \S+ \S+ +/", maps.read(), re.MULTILINE):
            first_page, end_page = (int(address, 16) // mmap.PAGESIZE for address in file_mapping.groups())
            entries = os.pread(page_map.fileno(), (end_page - first_page) * ENTRY_BYTES, first_page * ENTRY_BYTES)
            for present_pages in re.finditer(rb"[\x80-\xff]+", entries[ENTRY_BYTES - 1 :: ENTRY_BYTES]):
                address_ranges.append(
                    ((first_page + present_pages.start()) * mmap.PAGESIZE, len(present_pages[0]) * mmap.PAGESIZE)
                )
    return address_ranges


def touch_pages(address_ranges: list[AddressRange]) -> None:
    """Make each page of `address_ranges` resident, by reading one byte of it."""
    all_memory = memoryview((ctypes.c_char * 2**62).from_address(0)).cast("B")
    for address, length in address_ranges:
        all_memory[address : address + length : mmap.PAGESIZE].tobytes()
