"""What a microcontroller prints."""

import numpy as np
import pytest

from app import tables
from app.tables import serial
from core.errors import SpecError
from tests.files.reading import assert_holds, codes, read, refusal

K = np.arange(30)
PWM, SPEED = 100 * (K // 10), np.random.default_rng(0).normal(0, 9, 30).round(2)


def printed(form):
    return "".join(form.format(*row) for row in zip(PWM, SPEED, K, strict=True))


PLOTTER = printed("pwm:{0},speed:{1}\n")
SAME = {
    "plotter": PLOTTER,
    "no last line end": PLOTTER.strip(),
    "blanks": printed("pwm: {0} speed: {1}\r\n"),
    "tabs": printed("pwm = {0}\tspeed = {1}\n"),
    "tabs after the signs": printed("pwm:\t{0}\tspeed:\t{1}\n"),
    "colours": printed("\x1b[0;32mpwm={0} speed={1}\x1b[0m\n"),
    "a dict": printed("{{'pwm': {0}, 'speed': {1}}}\n"),
    "quoted": printed('"pwm: {0}","\u00a0speed: {1}"\n'),
    "bars": printed("pwm={0} | speed={1};\n"),
    "both signs": printed("pwm={0}, speed: {1}\n"),
    "units": printed("pwm: {0} % speed: {1} rpm\n"),
    "joined units": printed("pwm:{0}%, speed:{1}rpm\n"),
    "decimal comma": printed("pwm: {0}; speed: {1}\n").replace(".", ","),
    "a state": printed("pwm: {0} mode: auto speed: {1}\n"),
    "a logger's prefix": printed("INFO: pwm={0} speed={1}\n"),
    "a banner": "Booting...\nBaud: 115200\nKp = 2.5\n" + PLOTTER,
    "begun within a line": "eed:3.5\n" + PLOTTER,
    "a message": PLOTTER.replace("\npwm:100", "\nWarning: too hot\npwm:100", 1),
    "a line each": printed(">pwm:{0}\n>speed:{1}\n"),
    "a line each, and a rule": printed("pwm = {0}\nspeed = {1}\n-----\n"),
    "any order": PLOTTER.replace(f"pwm:0,speed:{SPEED[3]}", f"speed:{SPEED[3]},pwm:0"),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_printing_gives_the_same_numbers(name):
    assert_holds(read(SAME[name]), {"pwm": PWM, "speed": SPEED})


def test_names_with_blanks_and_units():
    record = read(printed("Duty cycle: {0} % Motor speed (rpm): {1}\n"))
    assert record.units == {"Duty cycle": "%", "Motor speed (rpm)": "rpm"}


@pytest.mark.parametrize(
    "text",
    [
        printed("10:00:{2:02}.500 -> pwm:{0},speed:{1}\n"),
        printed("[2024-01-31 10:00:{2:02}] pwm={0} speed={1}\n"),
        printed("t={2}000ms pwm={0} speed={1}\n").replace("0000ms", "0ms", 1),
        printed("time: 10:00:{2:02}, pwm: {0}, speed: {1}\n"),
        "09:59:59.500 -> pwm,speed\n" + printed("10:00:{2:02}.500 -> {0},{1}\n"),
    ],
    ids=lambda text: text[:20],
)
def test_times_before_the_values(text):
    record = read(text)
    assert (record.sample_time, list(record.columns)[1:]) == (1, ["pwm", "speed"])
    np.testing.assert_array_equal(record.columns["speed"], SPEED)


def test_a_name_that_comes_twice_in_a_line():
    record = read(printed("Acc x: {0} y: {1} Gyro x: {2} y: {0}\n"))
    assert_holds(record, {"Acc x": PWM, "y": SPEED, "Gyro x": K, "y_2": PWM})


def test_a_lost_line_shifts_nothing():
    lines = SAME["a line each"].splitlines(True)
    record = read("".join(lines[:8] + lines[9:]))
    assert_holds(record, {"pwm": np.where(K == 4, np.nan, PWM), "speed": SPEED})


def test_a_capture_that_begins_within_a_row():
    record = read(SAME["a line each, and a rule"].partition("\n")[2])
    assert_holds(record, {"speed": SPEED, "pwm": np.where(K == 0, np.nan, PWM)})
    assert "row_start" in codes(read(SAME["a line each"].partition("\n")[2]))


def test_a_line_that_was_cut_or_garbled_gives_no_false_value():
    assert np.isnan(read(PLOTTER + "pwm:20").columns["pwm"][-1])
    assert "Line 4 has '1x2'" in refusal(PLOTTER.replace(f":{SPEED[3]}\n", ":1x2\n"))


def test_a_capture_past_the_limits_is_refused_before_it_is_split(monkeypatch):
    def admit(rows, columns):
        if rows * columns > 1000:
            raise SpecError("body", "It has too many values.", "")

    monkeypatch.delattr(serial, "read")
    with pytest.raises(SpecError, match="too many"):
        tables.read(PLOTTER.encode() * 100, tables.Options(), admit)


def test_a_table_with_pairs_above_it_or_in_a_column_stays_a_table():
    settings = "".join(f"gain{k}: {k}\n" for k in range(20))
    assert list(read(settings + "\nu,y\n1,2\n3,4\n").columns) == ["u", "y"]
    assert list(read("u,y,note\n" + printed("{0},{1},gain=2\n")).columns) == ["u", "y"]
    tagged = read("tag,time,value\n" + printed("PLC:1,{2},{0}\nPLC:2,{2},{1}\n"))
    assert list(tagged.columns) == ["time", "PLC:1", "PLC:2"]
