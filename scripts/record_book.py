"""Records the book's experiments again: all of them, or the chapters whose numbers are given."""

import sys

import msgspec

from ridgeline import store
from ridgeline.book import recording
from ridgeline.records.chapters import CHAPTERS


def main() -> None:
    for number in map(int, sys.argv[1:] or CHAPTERS):
        chapter = CHAPTERS[number]
        data = msgspec.json.encode(recording.record(chapter))
        # A line for each run, so that a change shows where it is.
        store.write(recording.folder(chapter) / recording.FILE, data.replace(b'{"setting"', b'\n{"setting"') + b"\n")
        print(f"{chapter.title}: {len(data):,} bytes")


if __name__ == "__main__":
    main()
