"""Interruptions, threads, exits and forks. A hang fails at the timeout of `script`."""

import pytest
from interpreter import script


def test_ctrl_c_stops_a_video_and_the_pipeline_goes_on():
    script("""
        # A shell's background job inherits SIGINT as ignored, and Python then installs no handler.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        expected = pipeline.generate(PROMPT, **QUICK).frames
        # This thread runs only if the library lets go of the GIL, and the frames are too large to come soon.
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            pipeline.generate(PROMPT, width=512, height=512, frames=105, steps=1000)
            sys.exit("it ran to the end")
        except KeyboardInterrupt:
            assert np.array_equal(pipeline.generate(PROMPT, **QUICK).frames, expected)
    """)


def test_an_exception_in_a_callback_passes_through_at_any_stage():
    script("""
        pipeline = mutoscope.Pipeline(backend="cpu")
        for stage in ("text", "load", "denoise", "decode"):
            def fail(progress):
                if progress.stage == stage:
                    raise LookupError(stage)
            try:
                pipeline.generate(PROMPT, on_progress=fail, **QUICK)
                sys.exit(f"nothing was raised in {stage}")
            except LookupError as error:
                assert error.args == (stage,)
        expected = mutoscope.Pipeline(backend="cpu").generate(PROMPT, **QUICK).frames
        assert np.array_equal(pipeline.generate(PROMPT, **QUICK).frames, expected)
    """)


def test_threads_take_turns():
    script("""
        from concurrent.futures import ThreadPoolExecutor
        make = lambda seed: pipeline.generate(PROMPT, seed=seed, **QUICK).frames
        with ThreadPoolExecutor(4) as pool:
            assert np.array_equal(list(pool.map(make, range(6))), list(map(make, range(6))))
    """)


def test_a_call_that_would_wait_for_ever_is_refused():
    refusals = script("""
        def start_another(*_):
            try:
                pipeline.generate(PROMPT, **QUICK)
            except mutoscope.InputError as error:
                print(error)
        pipeline.generate(PROMPT, on_progress=lambda now: now.stage == "text" and start_another(), **QUICK)
        frames = pipeline.frames(PROMPT, **ENDLESS)
        next(frames)
        start_another()
        thread = threading.Thread(target=start_another)
        thread.start()
        thread.join()
        frames.close()
        start_another()
    """).splitlines()
    assert "a callback can't start another" in refusals[0]
    assert sum("open iterator" in line for line in refusals) == 2


@pytest.mark.parametrize(
    "ending",
    [
        "frames = pipeline.frames(PROMPT, **ENDLESS); next(frames)",
        """
        started = threading.Event()
        def work():
            for _ in pipeline.frames(PROMPT, **ENDLESS):
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
        """,
    ],
)
def test_the_interpreter_can_exit_in_the_middle_of_a_video(ending):
    assert script(ending) == ""


def test_a_forked_child_can_use_an_idle_pipeline():
    script("""
        expected = pipeline.generate(PROMPT, **QUICK).frames
        if os.fork() == 0:
            sys.exit(not np.array_equal(pipeline.generate(PROMPT, **QUICK).frames, expected))
        assert os.wait()[1] == 0
    """)


def test_a_child_forked_in_the_middle_of_a_video_is_refused_and_harms_nothing():
    refusals = script("""
        frames = pipeline.frames(PROMPT, output="clip.mp4", **QUICK)
        next(frames)
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.read(reading, 1)  # meanwhile it holds a copy of ffmpeg's input
            for attempt in (frames.__next__, mutoscope.Pipeline, pipeline.bind):
                try:
                    attempt()
                except mutoscope.RunError as error:
                    print(error)
            sys.exit()
        assert len(list(frames)) > 0 and os.path.exists("clip.mp4")
        os.write(writing, b"1")
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert refusals.count("was forked") == 3
