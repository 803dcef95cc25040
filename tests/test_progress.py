from nextbar.cli.terminal import TimeLeft, progress_bar


def test_the_time_left_follows_the_pace_and_starts_again_for_each_step():
    now = [100.0]
    left = TimeLeft(lambda: now[0])
    assert left.after("Fitted", 1, 41) == ""
    now[0] += 60
    assert left.after("Fitted", 11, 41) == ", about 3 min left"
    assert left.after("Fitted", 31, 41) == ", about 20 s left"
    assert left.after("Fitted", 41, 41) == left.after("Read", 5, 41) == ""


def test_the_bar_fills():
    assert [progress_bar(done, 4).count("#") for done in (0, 1, 4)] == [0, 6, 24]
