import numpy as np
import pytest

from dhd.base.errors import DhdError
from dhd.manifest.label_file import Change, LabelFile
from dhd.manifest.labels import Label
from dhd.manifest.read_write import read_manifest, read_manifest_table, rewrite_manifest


def read(tmp_path, columns, cells="1.5,00:04"):
    (tmp_path / "m.csv").write_text(f"path,{columns}\na.mp4,{cells}\n")
    return read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize(
    "columns",
    [
        "clip_start,clip_end",
        "time_start,time_end",
        "startTime,endTime",
        "STARTTIME,stop_time",
        "tstart,tend",
        "Segment.Begin,Segment.End",
        "action-start-s,action-stop-s",
        "legend_start,legend_end",
        "frameStartSec,frameEndSec",
        "Start Time [s],End Time [s]",
        "start (hh:mm:ss),end (hh:mm:ss)",
        "Begin Time - ss.msec,End Time - ss.msec",
        "start of clip,end of clip",
        "begin,end",
        "start,finish",
        "onset,offset",
        "time_from,time_to",
        "In,Out",
        "In Point,Out Point",
        "time_in,time_out",
        "tmin,tmax",
        "Start Time Code,End Time Code",
        "Source In,Source Out",
        "start (min:sec),end (min:sec)",
    ],
)
def test_a_pair_in_seconds_cuts_clips(tmp_path, caplog, columns):
    rows = read(tmp_path, columns)
    assert (rows.start[0], rows.end[0], caplog.text) == (1.5, 4, "")


def read_two(tmp_path, columns, first, second, name="a.mp4"):
    """Two differently labelled rows of one file."""
    text = f"path,verb,noun,{columns}\n{name},open,jar,{first}\n{name},close,jar,{second}\n"
    (tmp_path / "m.csv").write_text(text)
    return read_manifest(tmp_path / "m.csv")


def spans(rows):
    return list(zip(rows.start.tolist(), rows.end.tolist(), strict=True))


CONVERTED = [
    ("start_ms,end_ms", "3000,6000", "12000,15600"),
    ("startms,endms", "3000,6000", "12000,15600"),
    ("Begin Time - msec,End Time - msec", "3000,6000", "12000,15600"),
    ("clip_start (min),clip_end (min)", "0.05,0.1", "0:12,0.26"),
    ("start_frame,stop_frame,FPS", "75,150,25", "600,780,50"),
    ("first_frame,last_frame,fps", "75,150,25", "300,390,25"),
    ("start_ms,end_ms", "3000 ms,6s", "12000,15600ms"),
    ("start,end", "3 sec,6000 ms", "0.2 min,0h0m15.6s"),
    ("start,duration", "3,3", "12,3.6"),
    ("Onset (s),Duration (s)", "3,3", "12,3.6"),
    ("clip_start,length", "0:03,3", "0:12,3.6"),
    ("onset_ms,duration_ms", "3000,3000", "12000,3600"),
    ("In,Out,duration", "3,6,60", "12,15.6,60"),
    ("start_time,end_time,start_sec,end_sec", "0:03,0:06,3,6", "0:12,0:15.6,12,15.6"),
    ("Begin - hh:mm:ss.ms,Begin - ss.msec,End - ss.msec", "0:00:03,3,6", "0:00:12,12,15.6"),
    ("frame_start,frame_end,t_start,t_end,fps", "1,2,3,6,25", "3,4,12,15.6,25"),
    ("clip_start,clip_end,start,end", "1,2,3,6", "3,4,12,15.6"),
]


@pytest.mark.parametrize("table", CONVERTED, ids=lambda table: table[0])
def test_times_in_other_forms_cut_clips_and_survive_saving(tmp_path, caplog, table):
    rows, expected = read_two(tmp_path, *table), [(3, 6), (12, 15.6)]
    assert (spans(rows), caplog.text) == (expected, "")
    rewrite_manifest(read_manifest_table(tmp_path / "m.csv"), tmp_path / "o.jsonl", {})
    assert spans(read_manifest(tmp_path / "o.jsonl")) == expected
    new = Label(rows.path[0], 20, 21.5, "lift", "jar")
    LabelFile(tmp_path / "m.csv", rows).save([Change(new, None)])
    assert spans(read_manifest(tmp_path / "m.csv")) == [*expected, (20, 21.5)]


@pytest.mark.parametrize(
    ("columns", "first", "second"),
    [
        ("start_frame,end_frame", "30,60", "90,120"),
        ("In,Out", "00:00:02:00,00:00:04:00", "00:00:06:00,00:00:08:15"),
        ("In,Out", "4,2", "8,6"),
        ("timestamp", "0:02 - 0:04", "0:06 - 0:08"),
        ("part", "2s to 4s", "6s to 8s"),
        ("segment", '"[2, 4]"', '"[6, 8]"'),
        ("Anfang,Dauer", "2,2", "6,2"),
        ("t0,t1", "2,4", "6,8"),
        ("frame_id", "50", "150"),
        ("start_idx,end_idx", "50,100", "150,215"),
        ("image_start,image_end", "50,100", "150,215"),
        ("Time Code", "00:00:02:00", "00:00:06:00"),
        ("label_span", "2-4", "6-8"),
        ("from_index,to_index", "50,100", "150,215"),
        ("note", "at 0:02", "at 0:06"),
        ("clock", "10:00:02 AM", "10:00:06 AM"),
        ("note", "from 0:02 to 0:04", "from 0:06 to 0:08"),
        ("start_frame,end_frame,start,end", ",,2,4", "150,215,,"),
        ("duration,start,end", ",2,4", "2.6,6,"),
        ("start", "2", "6"),
        ("strat,end", "2,4", "6,8"),
        ("start_ms,duration", "2000,2", "6000,2"),
        ("In,Out,start,end", "2,4,,", "6,8,,"),
        ("clip_start,clip_end,videoStart,videoEnd", "1,2,3,4", "5,6,7,8"),
        ("start_min,start_sec,end_min,end_sec", "1,2,1,4", "2,6,2,8"),
    ],
)
def test_times_that_cannot_cut_are_refused_by_name(tmp_path, columns, first, second):
    with pytest.raises(DhdError, match=f"'{columns.split(',')[0]}'"):
        read_two(tmp_path, columns, first, second)


@pytest.mark.parametrize(
    ("columns", "cells"), [("start_frame,end_frame", "30,60"), ("span", "2-4"), ("at,end", "1,2")]
)
def test_unread_times_are_refused_with_one_row_a_file_too(tmp_path, columns, cells):
    with pytest.raises(DhdError, match="may hold times"):
        read(tmp_path, columns, cells)


@pytest.mark.parametrize(
    "table",
    [
        ("note", "slow", "take 2"),
        ("verb_class,annotator,confidence,id", "3,1,0.9,1", "4,2,0.8,2"),
        ("lead_time,segment_id", "3.2,1", "4.5,2"),
        ("duration,recorded", "9.5,2024-03-05", "9.5,2024-03-06"),
        ("start,end,start_frame,end_frame", ",,30,60", ",,30,60"),
        ("start_frame,time", "30,0:02", "60,0:04", "a.JPG"),
    ],
)
def test_whole_clips_and_images_may_have_several_labels(tmp_path, table):
    rows = read_two(tmp_path, *table)
    assert rows.condition == ["open", "close"]
    assert np.isnan([rows.start, rows.end]).all()


def test_a_clock_in_hours_is_not_taken_for_minutes(tmp_path):
    with pytest.raises(DhdError, match="'1:30 h', which is not a time"):
        read(tmp_path, "start,end", "0,1:30 h")


def test_milliseconds_that_may_be_thousands_are_refused(tmp_path):
    with pytest.raises(DhdError, match=r"could be 2\.500 or 2500 milliseconds"):
        read(tmp_path, "start_ms,end_ms", "2.500,4.000")


@pytest.mark.parametrize("cells", ['"1,500","1,202,500"', "1.500,1.202.500"])
@pytest.mark.parametrize("columns", ["start_ms,end_ms", "start,end"])
def test_a_mark_that_parts_millions_is_no_decimal_mark(tmp_path, columns, cells):
    with pytest.raises(DhdError, match=r"could be 1\.500 or 1500"):
        read(tmp_path, columns, cells)


def test_a_bad_cell_among_times_is_an_error(tmp_path):
    with pytest.raises(DhdError, match="row 2: clip_end is 'soon'"):
        read(tmp_path, "clip_start,clip_end", "1,soon")
