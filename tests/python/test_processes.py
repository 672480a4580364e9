"""Backend selection, threads, forks and interrupts."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import subband
from containers import write_series, write_svs
from samples import encode_ht, make_image

IMAGE = make_image(200, 300)
STREAM = encode_ht(IMAGE)


@pytest.fixture
def run_python(tmp_path):
    """A function that runs a script in a new process, where `stream` is a codestream and `image` its samples."""
    (tmp_path / "stream").write_bytes(STREAM)
    np.save(tmp_path / "image.npy", IMAGE)
    prelude = f"""
        import os, sys, numpy as np
        stream, image = open({str(tmp_path / "stream")!r}, "rb").read(), np.load({str(tmp_path / "image.npy")!r})
    """

    def run_script(script):
        code = textwrap.dedent(prelude) + textwrap.dedent(script)
        process = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code],
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout

    return run_script


def test_route_reports_backend(backend):
    assert subband.Decoder(backend=backend).decode_batch([STREAM]).route == ("cpu", backend, backend, backend)


@pytest.mark.cuda
def test_auto_uses_cuda_for_device_result():
    assert subband.Decoder(device="cuda:0").decode_batch([STREAM]).route.entropy == "cuda"


@pytest.mark.cuda
def test_rejects_nonexistent_gpu():
    with pytest.raises(subband.BackendUnavailableError):
        subband.Decoder(device="cuda:99")


@pytest.mark.parametrize(
    ("device", "backend", "code"),
    [
        ("cuda", "cpu", "resident_output_requires_cuda"),
        ("cpu", "metal", "unsupported_backend"),
        ("cuda", "metal", "unsupported_backend"),
    ],
)
def test_rejects_invalid_device_and_backend_combination(device, backend, code):
    with pytest.raises(subband.Error) as caught:
        subband.decode(STREAM, device=device, backend=backend)
    assert caught.value.code == code


def test_without_cuda_only_auto_on_the_host_works(run_python):
    output = run_python("""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import subband
        for device, backend in [("cpu", "auto"), ("cpu", "cuda"), ("cuda", "auto"), ("cuda", "cuda")]:
            try:
                print(subband.Decoder(device, backend).decode_batch([stream]).route.entropy)
            except subband.Error as error:
                print(error.code)
                assert subband.cuda_unavailable_reason() in str(error)
    """)
    assert output.split() == ["cpu", *3 * ["backend_unavailable"]]


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_result_is_independent_of_thread_count(backend, threads):
    lossy = encode_ht(IMAGE, reversible=False, level=0.02)
    assert_array_equal(subband.decode(lossy, backend=backend, threads=threads), subband.decode(lossy, backend="cpu"))


def test_many_threads_share_one_decoder(backend, copy_to_host):
    decoder = subband.Decoder(backend, backend)
    images = [make_image(20 + seed, 30, seed=seed) for seed in range(24)]

    def decode_copies(image):
        call = decoder.decode_batch if len(image) % 2 else lambda items: decoder.submit(items).result()
        return call([encode_ht(image)] * 3).tensor

    with ThreadPoolExecutor(6) as pool:
        for image, tensor in zip(images, list(pool.map(decode_copies, images)), strict=True):
            assert_array_equal(copy_to_host(tensor), [image] * 3)


def test_decode_releases_gil(run_python):
    # With this switch interval, the other thread acquires the GIL only if a call releases it.
    run_python("""
        import subband, threading, time
        decoder, ticks = subband.Decoder(backend="cpu"), []
        def tick():
            while True:
                ticks.append(None)
                time.sleep(0.0001)
        sys.setswitchinterval(1000)
        threading.Thread(target=tick, daemon=True).start()
        before = len(ticks)
        assert any(decoder.decode_batch([stream] * 64) and len(ticks) > before for _ in range(200))
    """)


def test_importing_starts_no_thread_and_loads_no_driver(run_python):
    run_python("""
        threads = os.listdir("/proc/self/task")
        import subband
        assert os.listdir("/proc/self/task") == threads
        assert (subband.decode(stream) == image).all()
        assert "libcuda.so" not in open("/proc/self/maps").read()
    """)


def test_forked_child_can_decode(run_python):
    run_python("""
        import subband
        decoder = subband.Decoder(backend="cpu")
        prepared = decoder.prepare([stream] * 8)
        decoder.submit(prepared).result()
        subband.decode(stream)
        child = os.fork()
        assert (decoder.submit(prepared).result().tensor == image).all()
        assert (subband.decode(stream) == image).all()
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """)


@pytest.mark.cuda
def test_child_forked_after_cuda_initialization_gets_backend_unavailable(run_python):
    output = run_python("""
        import subband
        refs = subband.decode(stream, device="cuda")
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            assert (subband.decode(stream, backend="cuda") == image).all()
            sys.exit()
        assert (subband.decode(stream) == image).all()
        try:
            subband.decode(stream, device="cuda")
        except subband.BackendUnavailableError as error:
            print(error)
    """)
    assert "fork" in output


@pytest.mark.cuda
def test_second_device_call_never_uses_first_device(run_python, cuda_emulator, tmp_path):
    if not cuda_emulator:
        pytest.skip("only the emulator detects the use of a device")
    small = IMAGE[:40, :70].copy()
    (tmp_path / "jpeg").write_bytes(imagecodecs.jpeg8_encode(small))
    (tmp_path / "jxr").write_bytes(imagecodecs.jpegxr_encode(small))
    write_svs(tmp_path / "slide", small, 33005)
    (tmp_path / "series").mkdir()
    write_series(tmp_path / "series", small.transpose(2, 0, 1).astype(np.int16))
    run_python(f"""
        os.environ["SUBBAND_CUDA_EMULATOR_SECOND_DEVICE_ONLY"] = "1"
        os.chdir({str(tmp_path)!r})
        import pickle, subband, threading
        decoder, encoder = subband.Decoder("cuda:1"), subband.Encoder("cuda", device="cuda:1")
        decoder, encoder = pickle.loads(pickle.dumps([decoder, encoder]))
        items = [stream[:-3] + b"\\xff" + stream[-2:], stream, "jpeg", "jxr"]
        batch = decoder.submit(items, mean=1).result()
        assert [error.index for error in batch.errors] == [0] and not batch.group_errors
        refs = [group.tensor for group in batch.groups] + subband.decode_planes(stream, device="cuda:1")
        refs += [subband.open(each).read((1, 2, 30, 20), device="cuda:1") for each in (stream, "slide")]
        refs += [subband.read_series("series", "cuda:1").volume, subband.decode(stream, device="cuda:1")]
        assert {{tensor.device for tensor in refs}} == {{"cuda:1"}}
        assert decoder.decode(stream, out=refs[-1], stream=0) is refs[-1]
        for file in (subband.encode(refs[-1]), encoder.encode(image, format="jp2"), *encoder.transcode_batch([stream])):
            assert (subband.decode(file, backend="cpu") == image).all()
        assert not encoder.transcode_batch(["jpeg", "jxr"]).errors
        # The last owner may be a thread that never used CUDA.
        refs += [decoder, encoder, batch]
        del decoder, encoder, batch
        thread = threading.Thread(target=refs.clear)
        thread.start()
        thread.join()
    """)


def test_process_exits_cleanly_with_pending_batch(run_python, backend):
    run_python(f"""
        import subband
        decoder = subband.Decoder({backend!r}, {backend!r})
        tensor = decoder.decode(stream)
        pending = decoder.submit([bytearray(stream) for _ in range(4)])
    """)


@pytest.mark.parametrize(
    "call",
    [
        "decoder.decode_batch([file] * 30_000)",
        "decoder.submit([file] * 30_000).result()",
        "subband.Encoder('cpu').encode_batch([image] * 30_000, coder='classic', bpp=1)",
        "subband.Encoder('cpu').transcode_batch([file] * 30_000, quality=50)",
        "subband.open(file, backend='cpu').read_regions([(0, 0, 9, 9)] * 30_000)",
    ],
)
def test_keyboard_interrupt_cancels_call_and_leaves_decoder_usable(run_python, call):
    # Each call would take CPU minutes. The timer counts CPU time, so the test is independent of the system load.
    run_python(f"""
        import signal, subband, time
        decoder = subband.Decoder(backend="cpu", limits={{"output_bytes": 2**40}})
        file = subband.encode(image[:100, :100], coder="classic", levels=0, block=64)
        def interrupt(*_):
            raise KeyboardInterrupt
        signal.signal(signal.SIGPROF, interrupt)
        signal.setitimer(signal.ITIMER_PROF, 0.7)
        try:
            {call}
            sys.exit("the call completed without an interrupt")
        except KeyboardInterrupt:
            assert time.process_time() < 5
        assert (decoder.decode(stream) == image).all()
    """)


def test_interrupted_result_call_can_be_retried(run_python):
    run_python("""
        import signal, subband
        file = subband.encode(image, coder="classic")
        pending = subband.Decoder(backend="cpu", threads=1).submit([file] * 100)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            pending.result()
            sys.exit("result() returned without an interrupt")
        except KeyboardInterrupt:
            assert (pending.result().tensor == image).all()
    """)


BUSY_THREADS = """
        import io, subband, threading, time
        decoder, opened = subband.Decoder(backend="cpu"), subband.open(io.BytesIO(stream), backend="cpu")
        calls = [
            lambda: decoder.decode_batch([stream] * 4).tensor[0],
            lambda: decoder.submit([stream]).result().tensor[0],
            lambda: opened.read_regions([(0, 0, 300, 200), (0, 0, 9, 9)]).groups[0].tensor[0],
            lambda: subband.decode(subband.encode(image, backend="cpu"), backend="cpu"),
        ]
        def work(call):
            while True:
                call()
        for call in calls:
            threading.Thread(target=work, args=[call], daemon=True).start()
        time.sleep(0.05)
"""


def test_process_exits_cleanly_while_daemon_threads_decode(run_python):
    run_python(BUSY_THREADS)


def test_child_forked_during_concurrent_calls_can_repeat_them(run_python):
    run_python(f"""{BUSY_THREADS}
        import signal
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if all((call() == image).all() for call in calls) else 1)
            assert os.wait()[1] == 0
    """)


def test_child_forked_while_an_opened_jpeg_is_loaded_can_read_it(run_python, tmp_path):
    run_python(f"""
        import imagecodecs, signal, subband, threading, time
        path = {str(tmp_path / "image.jpg")!r}
        with open(path, "wb") as file:
            file.write(imagecodecs.jpeg8_encode(np.full((512, 512), 77, np.uint8), 100))
            # The trailing zeros make the first window's read of the file last until the fork.
            file.truncate(64 << 20)
        for delay in 0.001, 0.003, 0.01, 0.03:
            opened = subband.open(path, backend="cpu")
            thread = threading.Thread(target=opened.read, args=[(0, 0, 8, 8)])
            thread.start()
            time.sleep(delay)
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if (opened.read((8, 8, 8, 8)) == 77).all() else 1)
            assert os.wait()[1] == 0
            thread.join()
    """)


def test_import_defers_the_container_modules_until_a_name_needs_them():
    script = """
import sys, subband
assert not [name for name in sys.modules if name.startswith(("subband._containers", "subband._transcode"))]
assert set(subband.__all__) <= set(dir(subband)) and not hasattr(subband, "absent")
from subband import *
assert open is sys.modules["subband._open"].open
"""
    subprocess.run([sys.executable, "-c", script], check=True)
