import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastbasis.storage import archive as storage

DOCUMENT = {
    "floats": [0.1, 5e-324, -0.0, float("nan"), float("-inf")],
    "others": [None, True, 2**70, "é", {"$array": 1, "$$float": "nan"}],
    "matrix": np.arange(6.0).reshape(2, 3),
}


@pytest.fixture
def path(tmp_path):
    storage.write(tmp_path / "saved", DOCUMENT)
    return tmp_path / "saved"


def test_a_document_comes_back_exactly(path):
    assert_equal(storage.read(path), DOCUMENT)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T[::-1],
        np.arange(6.0)[::2],
        np.arange(3, dtype=">i4"),
        np.array([True, False]),
        np.array(2.5, np.float32),
        np.empty((0, 3)),
    ],
)
def test_arrays_keep_their_type_and_shape(path, array):
    storage.write(path, [array])
    (back,) = storage.read(path)
    assert_array_equal(back, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert back.flags.writeable


@pytest.mark.parametrize("value", [np.array([None]), np.array(["a"]), {1: 2}, object()])
def test_other_values_are_refused_and_the_old_file_stays(path, value):
    with pytest.raises(TypeError):
        storage.write(path, [value])
    assert_equal(storage.read(path), DOCUMENT)


def test_damage_is_refused_or_harmless(path, rng):
    whole, refused = path.read_bytes(), 0
    for trial in range(1500):
        damaged = bytearray(whole)
        for place in rng.integers(len(whole), size=rng.integers(1, 4)):
            damaged[place] = rng.integers(256)
        path.write_bytes(whole[: trial % len(whole)] if trial % 3 == 0 else damaged)
        try:
            assert_equal(storage.read(path), DOCUMENT)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > 1000


@pytest.mark.parametrize(
    ("changes", "compression", "message"),
    [
        ({"version": 3}, zipfile.ZIP_STORED, "newer format 3"),
        ({"format": "other"}, zipfile.ZIP_STORED, "not a fastbasis file"),
        ({}, zipfile.ZIP_DEFLATED, "damaged"),
        ({"document": {"$array": ["0.bin", "<f8", [10**12]]}}, zipfile.ZIP_STORED, "damaged"),
        ({"document": {"$array": ["0.bin", "|O", [1]]}}, zipfile.ZIP_STORED, "damaged"),
        ({"document": [{"$array": ["0.bin", "<f8", [1]]}] * 2}, zipfile.ZIP_STORED, "damaged"),
    ],
)
def test_foreign_and_newer_files_are_refused(path, changes, compression, message):
    index = {"format": "fastbasis", "version": 2, "document": None, **changes}
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("document.json", json.dumps(index))
        archive.writestr("0.bin", bytes(8))
    with pytest.raises(ValueError, match=message):
        storage.read(path)


def test_a_process_killed_while_saving_leaves_the_old_file(path):
    script = """
import sys, zipfile, numpy
from fastbasis.storage import archive as storage
write = zipfile.ZipFile.writestr
def write_and_wait(archive, *arguments):
    write(archive, *arguments)
    archive.fp.flush()
    print(flush=True)
    sys.stdin.read()
zipfile.ZipFile.writestr = write_and_wait
storage.write(sys.argv[1], numpy.ones(9))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as child:
        assert child.stdout.readline()
        child.kill()
    assert_equal(storage.read(path), DOCUMENT)


def test_a_failed_replacement_leaves_nothing_behind(path):
    with pytest.raises(KeyboardInterrupt), storage.replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path]
    assert_equal(storage.read(path), DOCUMENT)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_permissions_and_links_are_as_for_a_plain_write(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    storage.write(link, 1)
    assert link.is_symlink() and storage.read(path) == 1 and path.stat().st_mode & 0o777 == 0o600
