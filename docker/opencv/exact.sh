#!/bin/sh
# The exact flavour: the pinned source distribution, compiled so that amd64 and arm64 round alike.
# It is always a cross build, so either kind of desktop makes either image by the same steps.
set -eu
arch=$1
here=$(dirname "$0")
case $arch in amd64) machine=x86_64 ;; arm64) machine=aarch64 ;; esac
compiler=g++
[ "$arch" = "$(dpkg --print-architecture)" ] || compiler=g++-$(echo "$machine" | tr _ -)-linux-gnu
dpkg --add-architecture "$arch"
/build/apt-install.sh "$compiler" cmake ninja-build nasm "libpython3-dev:$arch" python3-skbuild

# NumPy is the same wheel as in the stock flavour; only cv2 is replaced.
"$here/stock.sh" "$arch"
rm -rf /opt/kit/cv2 /opt/kit/opencv_*

mkdir /source
cd /source
python3 -m pip download --quiet --no-cache-dir --require-hashes --no-deps --no-build-isolation \
    --no-binary opencv-contrib-python-headless -r /build/opencv.txt
tar -xf opencv*.tar.gz --strip-components=1
"$here/same-rounding.sh" opencv/modules

grep '^-D' "$here/flags.txt" | xargs cmake -S opencv -B build -G Ninja \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$machine" \
    -DCMAKE_C_COMPILER="$machine-linux-gnu-gcc" -DCMAKE_CXX_COMPILER="$machine-linux-gnu-g++" \
    -DOPENCV_EXTRA_MODULES_PATH=/source/opencv_contrib/modules \
    -DPYTHON3_EXECUTABLE=/usr/bin/python3 \
    -DPYTHON3_INCLUDE_PATH="$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    -DPYTHON3_NUMPY_INCLUDE_DIRS=/opt/kit/numpy/_core/include
ninja -C build -j "$(nproc)" opencv_python3
"$machine-linux-gnu-strip" -o /opt/kit/cv2.so build/lib/python3/cv2*.so
cp LICENSE-3RD-PARTY.txt /opt/kit/cv2.LICENSE.txt
rm -rf /source
