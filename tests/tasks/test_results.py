import logging

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pycocotools.mask import decode

from mmadashift.tasks.results import canvas, fonts
from mmadashift.tasks.results.classification import ClassificationResult
from mmadashift.tasks.results.detection import DetectionResult
from mmadashift.tasks.results.legend import Legend
from mmadashift.tasks.results.segmentation import SegmentationResult

NAMES = ("猫", "いぬ", "사람")
GREY = np.full((200, 300, 3), 100, np.uint8)
RESULTS = dict(
    boxes=lambda legend: DetectionResult(
        GREY, legend, np.add([20, 40, 90, 90], [[0], [50], [100]]), np.arange(3)
    ),
    mask=lambda legend: SegmentationResult(GREY, legend, np.arange(3)[None]),
    top_classes=lambda legend: ClassificationResult(GREY, legend, [0, 1, 2], [0.5, 0.3, 0.2]),
)


def drawn(kind, names):
    return np.asarray(RESULTS[kind](Legend(dict(classes=names))).draw())


def write_font(path, characters):
    """Each character is a triangle of its own height. Any other is blank."""
    glyphs = {".notdef": TTGlyphPen(None).glyph()}
    for index, character in enumerate(characters, start=3):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0)), pen.lineTo((400, 100 * index)), pen.lineTo((800, 0)), pen.closePath()
        glyphs[f"u{ord(character)}"] = pen.glyph()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(each): f"u{ord(each)}" for each in characters})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable(dict(familyName="Triangles", styleName="Regular"))
    font.setupOS2(), font.setupPost(), font.save(path)
    return str(path)


@pytest.fixture
def notes(monkeypatch):
    monkeypatch.setattr(logging.getLogger("mmadashift"), "warning", (said := []).append)
    return said


@pytest.mark.parametrize("kind", RESULTS)
def test_names_without_a_font_are_drawn_as_numbers_with_one_note(kind, monkeypatch, notes):
    monkeypatch.setattr(fonts, "installed_fonts", list)
    np.testing.assert_array_equal(drawn(kind, NAMES), drawn(kind, ("0", "1", "2")))
    assert len(notes) == 1


@pytest.mark.parametrize("kind", RESULTS)
def test_names_are_drawn_with_the_installed_font_that_has_them(kind, monkeypatch, notes, tmp_path):
    (broken := tmp_path / "broken.ttf").write_text("no font")
    files = [str(broken), write_font(tmp_path / "a.ttf", "猫い")]
    files.append(write_font(tmp_path / "b.ttf", "いぬ사람"))
    monkeypatch.setattr(fonts, "installed_fonts", lambda: files)
    assert list(map(fonts.font_for, NAMES)) == [files[1], files[2], files[2]]
    # Blanks of the same width would not differ.
    assert np.any(drawn(kind, NAMES) != drawn(kind, ("猫", "ぬい", "람사")))
    assert not notes


def test_a_mask_is_tinted_in_strips_and_ignored_pixels_stay(monkeypatch):
    monkeypatch.setattr(canvas, "_PIXELS_AT_ONCE", 7 * 300)
    palette = np.array([[255, 0, 0], [0, 0, 255]])
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 255]), GREY.shape[:2])
    picture = canvas.Canvas(GREY, Legend(dict(classes=("a", "b"), palette=palette)))
    picture.tint(labels, 0.6)
    expected = np.where(labels[..., None] < 2, 0.6 * palette[labels % 2] + 40, 100)
    np.testing.assert_allclose(picture.picture, expected, atol=1)


def test_small_outlines_are_enlarged_to_the_image():
    outlines = np.random.default_rng(0).random((2, 100, 150)) < 0.5
    boxes, scores = np.array([[0, 0, 9, 9], [9, 9, -5, np.inf]]), np.array([0.4, 0.9])
    legend = Legend(dict(classes=("a", "b")))
    result = DetectionResult(GREY, legend, boxes, np.arange(2), scores, outlines)
    expected = outlines[::-1].repeat(2, 1).repeat(2, 2)
    np.testing.assert_array_equal(result.masks, expected)
    coded = [decode(each["mask"]) for each in result.to_dict()["detections"]]
    np.testing.assert_array_equal(coded, expected)
    untouched = (np.asarray(result.draw()) == 100).all(axis=2)
    np.testing.assert_array_equal(untouched[40:, 60:], ~expected.any(axis=0)[40:, 60:])
