"""URLs and zip members at each entry point, compared with local reads. The servers are on the loopback interface."""

import copy
import io
import pickle
import socket
import stat
import tempfile
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from range_server import RangeServer

import subband
from containers import write_dicom_slide, write_series, write_svs
from remote_storage import call_in_fork, record_vectored_reads
from samples import encode_classic, encode_ht, encode_jxr, make_image
from test_docs import extract_samples

SLIDE = make_image(640, 768)
VOLUME = np.stack([make_image(32, 40, 1, np.uint16, seed) for seed in range(6)])
IMAGE_NAMES = ["image.jph", "image.jxr", "with space é.j2k"]
REGION = (70, 90, 150, 100)


def make_zip(files, compression):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sources")
    for name, encode in zip(IMAGE_NAMES, (encode_ht, encode_jxr, encode_classic), strict=True):
        (directory / name).write_bytes(encode(SLIDE[:256, :256]))
    write_svs(directory / "slide.svs", SLIDE, compression=7, downsamples=(1, 4))
    for name in ("export/series", "dicom_slide"):
        (directory / name).mkdir(parents=True)
    write_series(directory / "export/series", VOLUME)
    write_dicom_slide(directory / "dicom_slide/level0.dcm", [SLIDE[:256, :256]], encode=encode_ht)
    return directory


@pytest.fixture(scope="module")
def files(directory):
    files = {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    return files | {
        "stored.zip": make_zip(files, zipfile.ZIP_STORED),
        "deflated.zip": make_zip(files, zipfile.ZIP_DEFLATED),
    }


@pytest.fixture
def server(files):
    with RangeServer(dict(files)) as server:
        yield server


@pytest.fixture(scope="module")
def s3_options(files):
    """Starts an S3 server with `files` in a bucket. Nothing reads the user's AWS settings or contacts another host."""
    s3fs, moto_server = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("AWS_PROFILE", raising=False)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, "/dev/null")
        patch.setenv("no_proxy", "127.0.0.1")
        server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy-secret"}
        try:
            file_system = s3fs.S3FileSystem(**options)
            file_system.mkdir("bucket")
            file_system.pipe({f"bucket/{name}": data for name, data in files.items()})
            yield options
        finally:
            server.stop()


@pytest.fixture(params=["http", "s3", "stored zip over http", "deflated zip over s3", "local zip"])
def storage(request, server, files, tmp_path):
    """A function from a relative name to its URL, and the keyword arguments that the URL requires."""
    (tmp_path / "local.zip").write_bytes(files["stored.zip"])
    template = {
        "http": f"{server.url}/{{}}",
        "s3": "s3://bucket/{}",
        "stored zip over http": f"zip://{{}}::{server.url}/stored.zip",
        "deflated zip over s3": "zip://{}::s3://bucket/deflated.zip",
        "local zip": f"zip://{{}}::{tmp_path}/local.zip",
    }[request.param]
    return template.format, {"storage_options": request.getfixturevalue("s3_options")} if "s3" in request.param else {}


def test_decode_and_info_equal_local_results(storage, directory):
    make_url, options = storage
    names = [*IMAGE_NAMES, "slide.svs", "dicom_slide/level0.dcm"]
    for name in names:
        assert subband.info(make_url(name), **options) == subband.info(directory / name)
        assert_array_equal(subband.decode(make_url(name), REGION, **options), subband.decode(directory / name, REGION))
    batch = subband.decode_batch([subband.Item(make_url(name), REGION) for name in [*names, "absent"]], **options)
    local_batch = subband.decode_batch([subband.Item(directory / name, REGION) for name in names])
    assert [(error.index, error.code) for error in batch.errors] == [(len(names), "io")]
    assert_array_equal(batch.groups[0].tensor, local_batch.tensor)


@pytest.mark.parametrize("name", ["slide.svs", "dicom_slide", "image.jph"])
def test_open_file_survives_pickling_and_fork(storage, directory, name):
    make_url, options = storage
    file, expected = subband.open(make_url(name), **options), subband.open(directory / name).read(REGION)
    assert_array_equal(call_in_fork(lambda: file.read(REGION)), expected)
    assert_array_equal(pickle.loads(pickle.dumps(file)).read(REGION), expected)
    assert_array_equal(file.read(REGION), expected)


def test_series_equals_local_series(storage):
    make_url, options = storage
    assert_array_equal(subband.read_series(make_url("export/series"), **options).volume, VOLUME)
    (found,) = subband.find_series(make_url("export"), **options)
    assert_array_equal(subband.read_series(pickle.loads(pickle.dumps(found))).volume, VOLUME)


def test_datasets_read_urls_in_forked_workers(server, directory):
    torch = pytest.importorskip("torch")
    from subband.torch import PatchDataset, VolumeDataset

    def make_datasets(root):
        return (
            PatchDataset([f"{root}/slide.svs"], size=256),
            VolumeDataset(subband.find_series(f"{root}/export"), size=(40, 32, 6), rescale=True),
        )

    for dataset, local_dataset in zip(make_datasets(server.url), make_datasets(directory), strict=True):
        expected = next(iter(torch.utils.data.DataLoader(local_dataset, 4)))
        for copied in (dataset, copy.deepcopy(dataset)):
            loader = torch.utils.data.DataLoader(copied, 4, num_workers=1, multiprocessing_context="fork")
            assert torch.equal(next(iter(loader)), expected)


def test_cli_reads_urls(server, directory, run_cli, tmp_path):
    url = f"zip://slide.svs::{server.url}/stored.zip"
    assert "768" in run_cli("info", url).stdout
    run_cli("decode", url, "-o", "out.npy", "--region", ",".join(map(str, REGION)))
    assert_array_equal(np.load(tmp_path / "out.npy"), subband.decode(directory / "slide.svs", REGION))
    process = run_cli("info", f"{server.url.replace('//', '//user:SECRET@')}/absent?signature=SECRET", status=1)
    assert "absent" in process.stderr
    assert "SECRET" not in process.stdout + process.stderr


def test_transcode_files_equals_local_conversion(server, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    names = ["dicom_slide/level0.dcm", "export/series/IM0", "with space é.j2k", "absent"]
    urls = [f"{server.url}/{names[0]}", *(f"zip://{name}::{server.url}/deflated.zip" for name in names[1:])]
    pairs = [(url, tmp_path / "remote" / name) for url, name in zip(urls, names, strict=True)]
    reports = subband.transcode_files(pairs, verify=True)
    local_reports = subband.transcode_files({directory / name: tmp_path / "local" / name for name in names})
    assert [report.source for report in reports] == urls
    assert [(report.status, report.bytes_in) for report in reports] == [
        (report.status, report.bytes_in) for report in local_reports
    ]
    assert reports[-1].error.code == "io"
    for name in names[:-1]:
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
        assert stat.S_IMODE((tmp_path / "remote" / name).stat().st_mode) & 0o077 == 0
    server.exchanges.clear()
    assert {report.status for report in subband.transcode_files(pairs[:-1], skip_existing=True)} == {"skipped"}
    assert not server.exchanges
    assert all(report.verified for report in subband.transcode_files(pairs[:-1], skip_existing=True, verify=True))
    assert not list(tmp_path.glob("tmp*/*"))


def test_transcode_files_rejects_unsafe_destinations(files, tmp_path):
    (archive := tmp_path / "archive.zip").write_bytes(files["stored.zip"])
    with pytest.raises(subband.InvalidArgumentError, match="also an input"):
        subband.transcode_files({f"zip://image.jph::{archive}": archive}, overwrite=True)
    with pytest.raises(subband.InvalidArgumentError, match="not a URL"):
        subband.transcode_files({f"zip://image.jph::{archive}": "memory://out.jph"})


def test_slide_batch_fetches_its_tiles_in_one_round_trip(server, directory, monkeypatch):
    regions = [(64 * x + 1, 64 * y + 1, 60, 60) for x in range(0, 12, 2) for y in range(1, 10, 2)]
    with record_vectored_reads(monkeypatch) as round_trips:
        slide = subband.open(f"{server.url}/slide.svs")
        assert len(round_trips) <= 5
        round_trips.clear()
        server.exchanges.clear()
        patches = slide.read_regions(regions).tensor
    assert_array_equal(patches, subband.open(directory / "slide.svs").read_regions(regions).tensor)
    assert len(round_trips) == 1
    with pytest.importorskip("tifffile").TiffFile(directory / "slide.svs") as tiff:
        sizes = tiff.pages[0].databytecounts
    assert server.count_sent_bytes() <= 2 * sum(sizes[y // 64 * 12 + x // 64] for x, y, *_ in regions)


@pytest.mark.parametrize("table", ["basic", "extended"])
def test_opens_dicom_slide_of_1000_frames_in_four_round_trips(server, tmp_path, table):
    stream = encode_ht(tile := make_image(32, 32))
    plane = np.tile(tile, (25, 40, 1))
    path = write_dicom_slide(tmp_path / "slide.dcm", [plane], 32, encode=lambda _: stream, table=table)
    server.files["slide.dcm"] = path.read_bytes()
    slide = subband.open(f"{server.url}/slide.dcm")
    assert len(server.exchanges) <= 4
    assert server.count_sent_bytes() < len(server.files["slide.dcm"]) / 10
    assert_array_equal(slide.read((1200, 750, 80, 50)), plane[750:, 1200:])


def test_stored_member_is_read_by_range(server):
    large = encode_ht(image := make_image(1024, 1024, 1), tile=(256, 256), tlm=True)
    server.files["large.zip"] = make_zip({"a": bytes(1 << 20), "b": large, "c": bytes(1 << 20)}, zipfile.ZIP_STORED)
    chip = subband.decode(f"zip://b::{server.url}/large.zip", (600, 600, 64, 64))
    assert_array_equal(chip, image[600:664, 600:664])
    assert server.count_sent_bytes() < len(large) / 4


def test_corrupt_zip_member_is_invalid_data(files, tmp_path):
    archive = bytearray(make_zip({"image": files["image.jph"]}, zipfile.ZIP_DEFLATED))
    archive[len(archive) // 2] ^= 1
    (tmp_path / "corrupt.zip").write_bytes(archive)
    with pytest.raises(subband.InvalidDataError, match=r"CRC-32|inflate"):
        subband.decode(f"zip://image::{tmp_path}/corrupt.zip")


def shorten_body(exchange):
    exchange.body = exchange.body[:-1]


def disconnect_in_body(exchange):
    exchange.headers["Content-Length"] = len(exchange.body)
    shorten_body(exchange)


def ignore_range(exchange):
    exchange.status, exchange.body = 200, bytes(exchange.offset + len(exchange.body) + 1)
    del exchange.headers["Content-Range"]


def shift_range(exchange):
    size = exchange.headers["Content-Range"].partition("/")[2]
    exchange.headers["Content-Range"] = f"bytes {exchange.offset - 1}-{exchange.offset + len(exchange.body) - 2}/{size}"


def change_version(exchange):
    exchange.headers["ETag"] = '"other"'


def deny_access(exchange):
    exchange.status, exchange.body = 403, b""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (shorten_body, "bytes"),
        (disconnect_in_body, "payload"),
        (ignore_range, "ignores range requests"),
        (shift_range, "with the range"),
        (change_version, "has changed"),
        (deny_access, "403"),
    ],
)
def test_faulty_response_fails_only_its_items(server, directory, fault, message):
    slide, local = subband.open(f"{server.url}/slide.svs", storage_options={"retries": 0}), directory / "slide.svs"
    with pytest.importorskip("tifffile").TiffFile(local) as tiff:
        offset = tiff.pages[0].dataoffsets[5 * 12 + 5]
    server.inject_fault = lambda exchange: 0 <= offset - exchange.offset < len(exchange.body) and fault(exchange)
    regions = [(64 * x, 320, 64, 64) for x in (4, 5, 6)]
    batch, expected = slide.read_regions(regions), subband.open(local).read_regions(regions).tensor
    assert [(error.index, error.code) for error in batch.errors] == [(1, "io")]
    assert message in batch.errors[0].message
    assert_array_equal(batch.groups[0].tensor, expected[::2])
    server.inject_fault = None
    assert_array_equal(slide.read_regions(regions).tensor, expected)


@pytest.mark.parametrize("name", [*IMAGE_NAMES, "slide.svs", "dicom_slide/level0.dcm"])
def test_failure_of_any_request_is_an_io_error(server, name):
    def read_with_failure(failing_index):
        server.exchanges.clear()
        server.inject_fault = lambda exchange: len(server.exchanges) >= failing_index and deny_access(exchange)
        return subband.open(f"{server.url}/{name}", cache_bytes=0).read(REGION)

    read_with_failure(1000)
    for failing_index in range(min(len(server.exchanges), 8)):
        try:
            read_with_failure(failing_index)
        except subband.IoError:
            continue
        # Concurrent requests may all have started before the failure.
        assert all(exchange.status == 206 for exchange in server.exchanges)


def test_library_retries_a_transient_failure(server, directory):
    def fail_once(exchange):
        exchange.status, server.inject_fault = 503, None

    server.inject_fault = fail_once
    image = subband.decode(f"{server.url}/image.jph", storage_options={"retry_wait": 0})
    assert_array_equal(image, SLIDE[:256, :256])


def test_replaced_s3_object_is_an_io_error(s3_options, files):
    file_system = pytest.importorskip("s3fs").S3FileSystem(**s3_options)
    file_system.pipe("bucket/replaced", data := files["slide.svs"])
    slide = subband.open("s3://bucket/replaced", storage_options=s3_options)
    pickled = pickle.dumps(slide)
    file_system.pipe("bucket/replaced", data[:-1] + bytes([data[-1] ^ 1]))
    for read in (lambda: slide.read((400, 400, 10, 10)), lambda: pickle.loads(pickled)):
        with pytest.raises(subband.IoError, match="has changed"):
            read()


@pytest.mark.parametrize("name", ["absent", "not an image", "denied", "unreachable", "slide.svs"])
@pytest.mark.parametrize("template", ["{}", "zip://member::{}"])
def test_credentials_stay_out_of_messages(server, tmp_path, caplog, name, template):
    server.files |= {"not an image": b"text" * 100, "denied": b"x"}
    server.inject_fault = lambda exchange: exchange.target.startswith("/denied") and deny_access(exchange)
    texts, options = [], {"storage_options": {"headers": {"X-Token": "header-SECRET"}, "retries": 1, "retry_wait": 0}}
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        root = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}" if name == "unreachable" else server.url
        url = template.format(f"{root.replace('//', '//user:password-SECRET@')}/{name}?signature=query-SECRET")
        for call in (
            subband.open,
            subband.info,
            subband.decode,
            subband.read_series,
            lambda url, **_: subband.Item(url),
            lambda url, **options: subband.decode_batch([url], **options).errors,
            lambda url, **options: subband.transcode_files({url: tmp_path / "out"}, overwrite=True, **options),
        ):
            try:
                texts.append(repr(call(url, **options)))
            except subband.Error as error:
                texts += [repr(error), repr(error.__cause__), repr(error.__context__)]
    assert any(name in text for text in texts)
    assert "SECRET" not in "".join(texts) + caplog.text
    for exchange in server.exchanges:
        assert exchange.target.endswith("?signature=query-SECRET")
        assert exchange.request_headers["x-token"] == "header-SECRET"


def test_cli_rejects_urls_where_it_needs_paths(run_cli, server, directory, tmp_path):
    url = f"{server.url.replace('//', '//user:SECRET@')}/image.jph?signature=SECRET"
    for arguments in [
        ("encode", url, "-o", "out.jph"),
        ("transcode", url, "-o", "out.jph"),
        ("decode", directory / "image.jph", "-o", f"{url}.png"),
    ]:
        message = run_cli(*arguments, status=2).stderr
        assert "is a URL" in message and "SECRET" not in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["aws-chunked", "UTF-8"])
def test_ignores_headers_that_change_no_byte(server, files, encoding):
    def change_headers(exchange):
        exchange.headers |= {"Content-Encoding": encoding, "ETag": 'W/"1"' if exchange.offset else '"1"'}

    server.inject_fault = change_headers
    assert_array_equal(subband.decode(f"{server.url}/image.jph"), subband.decode(files["image.jph"]))
    assert len(server.exchanges) > 1


def test_s3_prefix_with_an_empty_marker_object_is_a_directory(s3_options, files):
    objects = {"bucket/marked": b"", "bucket/marked/B02.jph": files["image.jph"], "bucket/empty": b""}
    pytest.importorskip("s3fs").S3FileSystem(**s3_options).pipe(objects)
    assert subband.open_bands("s3://bucket/marked", storage_options=s3_options).shape == (256, 256, 3)
    with pytest.raises(subband.InvalidDataError, match="is empty"):
        subband.info("s3://bucket/empty", storage_options=s3_options)


def test_parses_local_urls(directory):
    assert subband.info(f"file://localhost{directory}/image.jph").width == 256
    with pytest.raises(subband.InvalidArgumentError, match="names no zip file"):
        subband.open("zip://product.zip!image.jph")


def test_remote_page_samples_run(server, s3_options, directory):
    names = {"s3_options": s3_options}
    for sample in extract_samples("docs/remote.md", "python"):
        exec(sample.replace("https://example.com", server.url), names)
    assert_array_equal(names["patches"][1], subband.open(directory / "slide.svs").read((300, 200, 224, 224)))
    assert_array_equal(names["chip"], SLIDE[64:192, 64:192])
    assert_array_equal(names["scene"].read(), SLIDE[:256, :256])


def test_other_file_system_is_read_and_its_version_is_checked(files):
    file_system = pytest.importorskip("fsspec").filesystem("memory")
    file_system.pipe({f"/subband/{name}": data for name, data in files.items() if not name.endswith(".zip")})
    try:
        assert_array_equal(subband.read_series("memory://subband/export/series").volume, VOLUME)
        slide = subband.open("memory://subband/slide.svs")
        assert_array_equal(slide.read(REGION), subband.decode(files["slide.svs"], REGION))
        file_system.pipe("/subband/slide.svs", files["slide.svs"] + b"\0")
        with pytest.raises(subband.IoError, match="has changed"):
            slide.read((400, 400, 10, 10))
    finally:
        file_system.rm("/subband", recursive=True)


def test_slices_of_a_series_are_requested_concurrently(server):
    urls = [f"{server.url}/export/series/IM{index}" for index in range(len(VOLUME))]
    server.barrier_size = len(urls)
    assert_array_equal(subband.read_series(urls).volume, VOLUME)
    assert server.barrier_size == 0
    assert len(server.exchanges) == len(urls)
