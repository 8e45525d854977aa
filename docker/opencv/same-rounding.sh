#!/bin/sh
# Where OpenCV's hand-written vector code rounds differently on SSE and NEON, make the two agree.
# No compiler flag reaches these. Each edit must change its file, so that a new OpenCV cannot slip past.
set -eu
cd "$1"
edit() {
    before=$(cksum <"$1")
    sed -i -E "$2" "$1"
    [ "$before" != "$(cksum <"$1")" ] || { echo "$1 no longer matches: $2" >&2; exit 1; }
}
neon=core/include/opencv2/core/hal/intrin_neon.hpp
sse=core/include/opencv2/core/hal/intrin_sse.hpp

# NEON's multiply-add rounds once, SSE's twice.
edit $neon 's/vfmaq_(f32|f64)\(c.val, a.val, b.val\)/vaddq_\1(vmulq_\1(a.val, b.val), c.val)/'
# NEON sums four lanes as (0+1)+(2+3), SSE as (0+2)+(1+3).
edit $neon 's/^OPENCV_HAL_IMPL_NEON_REDUCE_OP_4\(v_float32x4, float32x2, float, sum, add, f32\)/inline float v_reduce_sum(const v_float32x4\& a) { return vaddv_f32(vadd_f32(vget_low_f32(a.val), vget_high_f32(a.val))); }/'
edit $neon 's/return vaddvq_f32\(t0\);/return v_reduce_sum(v_float32x4(t0));/'
# SSE's reciprocal square root is an estimate that even differs between Intel and AMD; NEON divides.
edit $sse '/^inline v_float32x4 v_invsqrt/,/^}/c inline v_float32x4 v_invsqrt(const v_float32x4& x) { return v_float32x4(_mm_div_ps(_mm_set1_ps(1.f), _mm_sqrt_ps(x.val))); }'
# Optical flow (MedianFlow, TLD) and area resizing have NEON versions that add in another order.
edit video/src/lkpyramid.cpp 's/\bCV_NEON\b/0/'
edit imgproc/src/resize.cpp 's/^#if CV_NEON$/#if 0/'
