"""Datasets, models and checkpoints at URLs, against moto's S3 server on the loopback interface."""

import gzip
import json
import lzma
import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fsspec
import h5py
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import streamsvm
from streamsvm.cli.main import main
from tests.work import work_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = np.where(X[:, 0] * X[:, 1] > 0, 1.0, -1.0)
TEXT = b"1 1:0.5 2:1\n-1 1:-2 2:3\n1 1:1 2:0.25\n-1 1:-1 2:2\n"


@pytest.fixture(scope="module")
def server():
    """The file system `s3`, which has an empty bucket, and the list `sent` of the sizes of its answers to GET."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app, sent = create_backend_app("s3"), []

    @app.after_request
    def note(response):
        from flask import request

        if request.method == "GET" and response.status_code < 300:
            sent.append(response.content_length)
        return response

    listener = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{listener.server_port}"
    environment = {
        name: value for name, value in os.environ.items() if not re.match("AWS_|FSSPEC_|.*_proxy$", name, re.IGNORECASE)
    } | {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL": endpoint,
    }
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        mock.patch.dict(fsspec.config.conf, {"s3": {"endpoint_url": endpoint}}, clear=True),
    ):
        s3 = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)  # as another program would
        s3.mkdir("bucket")
        yield SimpleNamespace(s3=s3, sent=sent)
    listener.shutdown()
    listener.server_close()


@pytest.fixture(autouse=True)
def nothing_is_taken_for_a_local_path(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.sent.clear()
    yield
    assert list(tmp_path.glob("*:*")) == []


def written(url, rows, labels=None):
    with streamsvm.DatasetWriter(url) as writer:
        writer.write(rows, labels)
    return url


@pytest.fixture(scope="module")
def small(server):
    return written("s3://bucket/small.h5", X, Y)


@pytest.fixture(scope="module")
def large(server):
    """An object of 12 MB, which is uploaded in several parts, and its rows."""
    rows = RNG.random((30_000, 100), np.float32)
    return written("s3://bucket/large.h5", rows), rows


@pytest.fixture(scope="module")
def expected():
    return svm.SVC(gamma=0.5, tol=1e-6).fit(X, Y).decision_function(X)


def test_only_the_needed_ranges_are_fetched_and_each_once(server, large):
    url, rows = large
    data = streamsvm.open_dataset(url)
    assert np.array_equal(data.read(20_000, 20_010), rows[20_000:20_010])
    assert sum(server.sent) < rows.nbytes / 3
    picks = [np.arange(first, len(rows), 97) for first in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(data.take, picks), (rows[index] for index in picks)))
    assert np.array_equal(data.read(0, len(rows)), rows)
    assert rows.nbytes < sum(server.sent) < 1.01 * rows.nbytes


def test_a_pass_holds_no_copy_of_the_object_in_memory():
    rows = RNG.random((30_000, 100), np.float32)
    written("rows.h5", rows)
    url = f"file://{os.getcwd()}/rows.h5"  # the S3 server is in this process, and its copies would be counted
    tracemalloc.start()
    try:
        data = streamsvm.open_dataset(url)
        assert all(np.array_equal(data.read(at, at + 1000), rows[at : at + 1000]) for at in range(0, len(rows), 1000))
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 3
    finally:
        tracemalloc.stop()


def test_without_temporary_space_rows_are_read_straight_from_the_store(server, large, monkeypatch):
    url, rows = large
    data = streamsvm.open_dataset(url)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    server.sent.clear()
    assert np.array_equal(data.read(10_000, 22_000), rows[10_000:22_000])
    assert max(server.sent) == 4 << 20


@pytest.mark.parametrize("place", ["s3://bucket/days", "memory://days"])
def test_patterns_and_lists_join_objects_and_local_files(place):
    written(f"{place}/b.h5", sparse.csr_array(np.eye(4)), np.ones(4))
    written(f"{place}/a.h5", X[:10], Y[:10])
    data = streamsvm.open_dataset([f"{place}/*.h5", written("local.h5", X[10:], Y[10:])])
    assert data.paths == (f"{place}/a.h5", f"{place}/b.h5", os.path.abspath("local.h5"))
    assert np.array_equal(data.read(0, 304).toarray(), np.vstack([X[:10], np.eye(4), X[10:]]))
    assert np.array_equal(data.labels(0, 304), np.r_[Y[:10], np.ones(4), Y[10:]])


def test_foreign_files_are_read_but_their_pointers_to_other_files_are_refused(server):
    with h5py.File("theirs.h5", "w", userblock_size=1024) as file:
        file.create_dataset("packed", data=X, compression="gzip")
        file["X"], file["y"] = X, ["up" if label > 0 else "down" for label in Y]
        file["linked"] = h5py.ExternalLink("other.h5", "X")
        file.create_dataset("outside", data=X, external="values.bin")
    server.s3.put_file("theirs.h5", url := "s3://bucket/theirs.h5")
    for name in ("X", "packed"):
        data = streamsvm.open_dataset(url, x=name)
        assert np.array_equal(data.read(0, 300), X)
        assert np.array_equal(data.labels(0, 300) == "up", Y > 0)
    for name in ("linked", "outside"):
        with pytest.raises(ValueError, match=f"{url}: {name} .* cannot be followed from a URL"):
            streamsvm.open_dataset(url, x=name)


def test_a_process_ends_cleanly_while_a_thread_holds_a_compressed_object():
    with h5py.File("packed.h5", "w") as file:
        file.create_dataset("X", data=X, compression="gzip")
    script = (
        f"import streamsvm, threading, time; data = streamsvm.open_dataset('file://{os.getcwd()}/packed.h5');"
        "threading.Thread(target=lambda held: time.sleep(60), args=(data,), daemon=True).start()"
    )
    ended = subprocess.run([sys.executable, "-c", script], cwd=Path(streamsvm.__file__).parents[1], capture_output=True)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_replaced_object_is_noticed_and_never_mixed_with_the_old_one(server, large):
    url, rows = "s3://bucket/replaced/rows.h5", large[1][:12_000]
    written(url, rows)
    data = streamsvm.open_dataset("s3://bucket/replaced/*.h5")
    pickled = pickle.dumps(data)
    assert len(pickled) < 2000
    assert np.array_equal(pickle.loads(pickled).read(0, 5), rows[:5])
    fsspec.filesystem("s3").ls("bucket/replaced")  # fsspec remembers this listing
    server.s3.put_file(written("same_size.h5", rows + 1), url)
    assert np.array_equal(data.read(0, 5), rows[:5])
    for attempt in (data.check_visible, lambda: pickle.loads(pickled).read(0, 5), lambda: data.read(6000, 6005)):
        with pytest.raises(ValueError, match=f"{url}.* has changed"):
            attempt()


def test_a_worker_reads_the_object_itself(small, expected, monkeypatch):
    from distributed import Client, LocalCluster, get_worker

    s3, fetched = fsspec.filesystem("s3"), []
    cat_file = s3.cat_file

    def noted(path, **span):
        content = cat_file(path, **span)
        with suppress(ValueError):  # raised outside a worker's task
            fetched.append((get_worker().address, path, len(content)))
        return content

    monkeypatch.setattr(s3, "cat_file", noted)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        model = streamsvm.SVC(gamma=0.5, tol=1e-6, strategy="incremental", chunk_size=150, client=client)
        model.fit(streamsvm.open_dataset(small))
        assert fetched.count((cluster.workers[0].address, "bucket/small.h5", s3.size(small))) == 1
    assert model.decision_function(X) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["model.h5", "model.txt", "model.gz"])
def test_a_model_comes_back_from_a_url(name, expected):
    streamsvm.SVC(gamma=0.5, tol=1e-6).fit(X, Y).save(f"s3://bucket/{name}")
    assert streamsvm.load(f"s3://bucket/{name}").decision_function(X) == pytest.approx(expected, abs=1e-4)


def test_a_fit_resumes_from_a_url(expected):
    url = "s3://bucket/run.h5"
    first, resumed = (streamsvm.SVC(gamma=0.5, tol=1e-6, checkpoint=url) for _ in range(2))
    assert work_of(first, X, Y).steps > 100
    assert work_of(resumed, X, Y).steps == 0
    assert resumed.decision_function(X) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match=f"{url} is from another run"):
        streamsvm.SVC(gamma=2, checkpoint=url).fit(X, Y)


def test_an_interrupted_upload_leaves_the_earlier_object(server):
    url = written("s3://bucket/kept.h5", X)

    def interrupted(source, target, length):
        target.write(start := source.read(1000))
        if len(start) == 1000:
            raise KeyboardInterrupt

    with mock.patch("shutil.copyfileobj", interrupted), pytest.raises(KeyboardInterrupt):
        written(url, X + 1)
    assert np.array_equal(streamsvm.open_dataset(url).read(0, 300), X)
    assert server.s3.list_multipart_uploads("bucket") == []


def test_the_commands_take_urls(server, capsys):
    server.s3.pipe_file(text := "s3://bucket/cli/rows.xz", lzma.compress(TEXT))
    rows, model, run, output = (f"s3://bucket/cli/{name}" for name in ("rows.h5", "model.h5", "run.h5", "out.gz"))
    assert main(["convert", text, rows]) == 0
    assert main(["train", "-c", "10", "--checkpoint", run, rows, model]) == 0
    assert main(["predict", text, model, output]) == 0
    assert gzip.decompress(server.s3.cat_file(output)) == b"1\n-1\n1\n-1\n"
    capsys.readouterr()
    assert main(["info", "--json", run]) == 0
    assert json.loads(capsys.readouterr().out)["kind"] == "checkpoint"
    assert main(["train", text, rows]) == 1
    assert f"{rows} is a dataset" in capsys.readouterr().err
    assert main(["convert", text, text]) == 1
    assert f"{text} exists and is not an HDF5 file" in capsys.readouterr().err


@pytest.mark.parametrize(
    "url, use",
    [
        ("s3://bucket/absent.h5", streamsvm.open_dataset),
        ("s3://absent/*.h5", streamsvm.open_dataset),
        ("s3://bucket/absent.h5", streamsvm.load),
        ("s3://absent/rows.h5", streamsvm.DatasetWriter),
        ("s3://absent/run.h5", lambda url: streamsvm.SVC(checkpoint=url).fit(X, Y)),
    ],
)
def test_a_missing_object_or_bucket_is_named(url, use):
    with pytest.raises(FileNotFoundError, match=f"No such object or bucket.*{re.escape(url)}"):
        use(url)


def test_a_missing_driver_is_named():
    fsspec.register_implementation("lacking", "no_such_driver.FileSystem", True, "Install no_such_driver")
    with pytest.raises(ValueError, match=r"lacking://bucket/rows.h5 needs a driver.*Install no_such_driver"):
        streamsvm.open_dataset("lacking://bucket/rows.h5")


def test_what_takes_no_url_refuses_it_by_name(small, capsys):
    with pytest.raises(ValueError, match=f"append to must be a local path, and {small} is a URL"):
        streamsvm.DatasetWriter(small, append=True)
    with pytest.raises(ValueError, match="scratch must be a local path"):
        streamsvm.SVC(scratch="s3://bucket/scratch").fit(X, Y)
    assert main(["info", "--scratch", "s3://bucket/scratch", small]) == main(["demo", "--folder", "s3://bucket"]) == 1
    assert re.findall(r"(\S+) must be a local path", capsys.readouterr().err) == ["--scratch", "--folder"]


@pytest.mark.parametrize("name", ["s3://bucket/parts", "s3://bucket/parts/", "s3://bucket/parts/*"])
def test_a_partitioned_folder_gives_its_label_unless_it_is_a_delta_table(server, name):
    parts = {
        "_SUCCESS": b"",
        "y=0/": b"",
        "y=0/part-0.csv": b"x\n1\n2\n",
        "y=1/part-0.csv.gz": gzip.compress(b"x\n3\n"),
    }
    for key, content in parts.items():
        server.s3.call_s3("put_object", Bucket="bucket", Key=f"parts/{key}", Body=content)
    assert main(["convert", name, "t.h5", "--label", "y", "-q"]) == 0
    with streamsvm.open_dataset("t.h5") as data:
        assert (np.asarray(data).tolist(), data.labels().tolist()) == ([[1], [2], [3]], [0, 0, 1])
    server.s3.pipe({"bucket/parts/_delta_log/0.json": b"{}", "bucket/parts/y=1/part-1.parquet": b""})
    with pytest.raises(ValueError, match="parts is a Delta Lake table"):
        streamsvm.convert(name, "t.h5", label="y")
    server.s3.rm(["bucket/parts/_delta_log/0.json", "bucket/parts/y=1/part-1.parquet"])
