from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.base.errors import InputError
from kit.suites.features.extraction import FeatureExtractor
from kit.suites.features.homography import build_unit_square_transform
from kit.suites.features.methods.catalogue import DEFAULT_THRESHOLDS, DESCRIPTORS, DETECTORS
from kit.suites.features.methods.fast_hessian import compute_determinants, detect_fast_hessian
from kit.suites.features.methods.matching import match_descriptors
from kit.suites.features.methods.resolve import get_component_names, get_component_parameters, resolve_pair
from kit.suites.features.testbed.textures import generate_collage_texture
from kit.suites.features.worker_arguments import ComponentConfig, RunArguments
from kit.suites.features.workload import compare_frames
from kit.suites.registry import open_verified_dataset


class NullRecorder:
    def enter_phase(self, *_):
        pass


def compute_scores(detector, descriptor, frames):
    """Return the repeatability, precision and corner error from the first frame to every other frame.

    Each item of `frames` is an image path and its ground-truth homography.
    """
    method = resolve_pair(detector, descriptor).method
    components = zip(("detector", "descriptor"), get_component_names(method), strict=True)
    configs = {role: ComponentConfig(name, get_component_parameters(method, role)) for role, name in components}
    thresholds = {name: DEFAULT_THRESHOLDS[name] for name in ("repeat_px", "ransac_px")}
    arguments = RunArguments(**configs, scale=1, levels=None, **thresholds)
    extractor = FeatureExtractor(arguments, NullRecorder())
    first, *others = (extractor.extract_features(path, np.reshape(truth, (3, 3)), 1) for path, truth in frames)
    table = np.array([compare_frames(first, other, arguments) for other in others])
    return table[:, 1] / np.maximum(table[:, 0], 1), table[:, 3] / np.maximum(table[:, 2], 1), table[:, 4]


@cache
def get_texture_image():
    return cv2.GaussianBlur(generate_collage_texture()[:240, :240, 1].astype(np.uint8), (0, 0), 1)


def write_rotated_pair(degrees, zoom=1.0):
    area = build_unit_square_transform(50, 50, 190, 190)
    rotation = cv2.getRotationMatrix2D((120.3, 119.6), degrees, zoom)
    cv2.imwrite("a.png", get_texture_image())
    cv2.imwrite("b.png", cv2.warpAffine(get_texture_image(), rotation, (240, 240)))
    return [("a.png", area), ("b.png", area @ np.linalg.inv(np.vstack([rotation, [0, 0, 1]])))]


@pytest.mark.parametrize("detector", DETECTORS)
def test_every_detector_works_with_every_descriptor(detector):
    for descriptor in DESCRIPTORS.keys() - {"none"}:
        _, precision, error_px = compute_scores(detector, descriptor, write_rotated_pair(3))
        assert precision[0] > 0.3, descriptor
        assert error_px[0] < 2 or detector == "truth", descriptor


@pytest.mark.parametrize("descriptor", ["patch+", "sift", "sift:windows=3,bins=5", "surf", "orb", "akaze", "brisk"])
def test_oriented_descriptors_are_rotation_invariant_on_corner_points(descriptor):
    assert compute_scores("truth", descriptor, write_rotated_pair(50))[1][0] > 0.5
    assert compute_scores("truth", "patch", write_rotated_pair(50))[1][0] < 0.2


def test_fast_hessian_with_surf_is_rotation_and_scale_invariant():
    repeatability, precision, error_px = compute_scores("fast-hessian", "surf", write_rotated_pair(70, 1.3))
    assert repeatability[0] > 0.5
    assert precision[0] > 0.3
    assert error_px[0] < 1.5


@pytest.mark.parametrize("size", [(1, 1), (12, 300), (64, 64)])
def test_a_blank_or_tiny_frame_scores_zero(size):
    cv2.imwrite("blank.png", np.full(size, 90, np.uint8))
    frames = [("blank.png", build_unit_square_transform(0, 0, *size[::-1]))] * 2
    for detector in DETECTORS.keys() - ({"akaze", "orb", "brisk", "censure"} if min(size) < 64 else set()):
        assert compute_scores(detector, "surf", frames)[1][0] == 0


def test_hessian_determinant_matches_explicit_box_filter_sums():
    image = get_texture_image().astype(float)
    lobe_size = 5
    y, x = 60, 90

    def sum_box(top, bottom, left, right):
        return image[y + top : y + bottom + 1, x + left : x + right + 1].sum()

    xx = sum_box(-4, 4, -7, -3) - 2 * sum_box(-4, 4, -2, 2) + sum_box(-4, 4, 3, 7)
    yy = sum_box(-7, -3, -4, 4) - 2 * sum_box(-2, 2, -4, 4) + sum_box(3, 7, -4, 4)
    xy = sum_box(-5, -1, -5, -1) + sum_box(1, 5, 1, 5) - sum_box(-5, -1, 1, 5) - sum_box(1, 5, -5, -1)
    determinant = compute_determinants(cv2.integral(get_texture_image()), lobe_size, step=2)[y // 2, x // 2]
    assert determinant == pytest.approx((xx * yy - (0.9 * xy) ** 2) / 15**4, rel=1e-4)


def test_fast_hessian_estimates_subpixel_position_and_scale_of_blobs():
    rows, columns = np.indices((200, 200))
    detected_sigmas = []
    for sigma in (3, 6, 12):
        blob = 200 * np.exp(-((columns - 100.3) ** 2 + (rows - 90.6) ** 2) / (2 * sigma**2))
        points = detect_fast_hessian(blob.astype(np.uint8), threshold=4, octaves=4, step=1)
        assert points.xy[points.strength.argmax()] == pytest.approx((100.3, 90.6), abs=0.15)
        detected_sigmas.append(points.sigma[points.strength.argmax()])
    assert np.divide(detected_sigmas[1:], detected_sigmas[:-1]) == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize(("dtype", "norm"), [(np.float32, cv2.NORM_L2), (np.uint8, cv2.NORM_HAMMING)])
def test_nearest_neighbours_match_opencv_brute_force_matcher(dtype, norm):
    first, second = np.random.default_rng(0).integers(0, 255, (2, 200, 32)).astype(dtype)
    assert match_descriptors(first, second).nearest_indices.tolist() == [
        match.trainIdx for match in cv2.BFMatcher(norm).match(first, second)
    ]


@pytest.mark.parametrize(("comparison", "is_invariant"), [("ssd", False), ("ncc", True)])
def test_only_normalised_patches_are_illumination_invariant(comparison, is_invariant):
    frames = write_rotated_pair(0)
    cv2.imwrite("b.png", get_texture_image() // 3 + 150)
    assert (compute_scores("truth", f"patch:compare={comparison}", frames)[1][0] > 0.95) == is_invariant


@pytest.mark.parametrize(
    "pair", [("fats", "sift"), ("fast", "patch:compare=sad"), ("fast:points=0", "orb"), ("dog", "patch:size=999")]
)
def test_invalid_detector_or_descriptor_is_rejected(pair):
    with pytest.raises(InputError):
        resolve_pair(*pair)


def test_custom_sift_is_as_precise_as_opencv_sift_on_real_points(real_data):
    for sequence in open_verified_dataset(real_data / "planar/oxford", "features").sequences:
        frames = list(zip(sequence.frames, sequence.truth, strict=True))[:4]
        custom_precision, opencv_precision = (
            compute_scores("dog", descriptor, frames)[1].mean() for descriptor in ("sift:own=true", "sift")
        )
        assert opencv_precision > 0.2
        assert abs(custom_precision - opencv_precision) < 0.03


@given(seed=st.integers(0, 999), blur=st.sampled_from([0.3, 1, 3]), levels=st.sampled_from([1, 2, 256]))
def test_pruned_matching_equals_exhaustive_search(seed, blur, levels):
    """With few grey levels many patches are equal, and the match must be the one with the lowest index."""
    random = np.random.default_rng(seed)
    image = cv2.GaussianBlur(random.integers(0, levels, (80, 80)).astype(np.float32), (0, 0), blur).round() - 128
    patches = np.lib.stride_tricks.sliding_window_view(image, (11, 11)).reshape(-1, 121)
    first, second = (patches[random.integers(0, len(patches), count)] for count in (110, 130))
    distances = ((first[:, None].astype(float) - second) ** 2).sum(axis=2)
    matches = match_descriptors(first, second, patch_size=11)
    assert matches.nearest_indices.tolist() == distances.argmin(axis=1).tolist()
    assert matches.distances.tolist() == distances.min(axis=1).tolist()
