import dataclasses
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from osaka_env.datasets.cache import is_prepared, prepare_images, verify_cache
from osaka_env.datasets.image_folder import locate_image_folder

# Prepares a directory, and pauses half-way until it reads a line.
PAUSING_SCRIPT = """
import dataclasses, sys
from osaka_env.datasets.cache import prepare_images
from osaka_env.datasets.image_folder import locate_image_folder

source = locate_image_folder(sys.argv[1], 32, 3)

def pause_halfway(images):
    for number, image in enumerate(images):
        if number == 30:
            print("converting", flush=True)
            sys.stdin.readline()
        yield image

def read_slowly():
    contents = source.read()
    return contents._replace(images=pause_halfway(contents.images))

print("starting", flush=True)
print(prepare_images(dataclasses.replace(source, read=read_slowly)).checksum)
"""


def locate_source(directory):
    return locate_image_folder(directory, 32, 3)


def start_preparation(photos):
    command = [sys.executable, "-c", PAUSING_SCRIPT, photos]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "starting\n"
    return process


def test_cache_hit_reads_no_image(photos):
    first = prepare_images(locate_source(photos))
    unreadable = dataclasses.replace(locate_source(photos), read=lambda: pytest.fail("read again"))
    assert np.array_equal(prepare_images(unreadable).examples, first.examples)


def test_two_processes_convert_once(photos):
    first = start_preparation(photos)
    assert first.stdout.readline() == "converting\n"
    second = start_preparation(photos)
    outputs = [process.communicate("\n")[0] for process in (first, second)]
    assert outputs == [f"{prepare_images(locate_source(photos)).checksum}\n"] * 2


def test_killed_preparation_is_ignored_and_removed(photos, cache):
    process = start_preparation(photos)
    assert process.stdout.readline() == "converting\n"
    process.kill()
    process.communicate()
    assert not is_prepared(locate_source(photos))
    images = prepare_images(locate_source(photos))
    assert verify_cache(locate_source(photos))
    assert list(cache.rglob("images.bin")) == [images.directory / "images.bin"]


def test_source_changes_invalidate_and_replace_entry(photos, cache):
    def overwrite_keeping_size_and_date():
        status = bitmap.stat()
        Image.new("RGB", (9, 9), "red").save(bitmap)
        os.utime(bitmap, ns=(status.st_atime_ns, status.st_mtime_ns))

    bitmap, checksums = photos / "class00/new.bmp", [prepare_images(locate_source(photos)).checksum]
    for change in (
        lambda: Image.new("RGB", (9, 9), "blue").save(bitmap),
        overwrite_keeping_size_and_date,
        lambda: bitmap.rename(photos / "class01/new.bmp"),
        lambda: shutil.rmtree(photos / "class05"),
        lambda: (photos / "class00a").mkdir(),
    ):
        change()
        checksums.append(prepare_images(locate_source(photos)).checksum)
    assert len(set(checksums)) == 6
    assert len(list(cache.rglob("images.bin"))) == 1


@pytest.mark.parametrize("name", ["images.bin", "labels.npy", "about.json"])
def test_truncated_cache_is_rebuilt(photos, name):
    images = prepare_images(locate_source(photos))
    expected = images.examples.copy()
    os.truncate(images.directory / name, 40)
    assert np.array_equal(prepare_images(locate_source(photos)).examples, expected)


def test_verify_repairs_corrupted_byte(photos):
    images = prepare_images(locate_source(photos))
    expected = images.examples.copy()
    with (images.directory / "images.bin").open("r+b") as file:
        file.write(bytes([expected.flat[0] ^ 1]))
    assert [verify_cache(locate_source(photos)), verify_cache(locate_source(photos))] == [
        False,
        True,
    ]
    assert np.array_equal(prepare_images(locate_source(photos)).examples, expected)
