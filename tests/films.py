"""Videos at 25 frames a second, whole or damaged."""

import av


def film(path, images, codec, dropped=(), **options):
    index_first = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=index_first) as container:
        stream = container.add_stream(codec, 25, options={"g": "8", **options})
        stream.thread_count = 1  # So that the bytes are the same on any machine.
        stream.height, stream.width = images[0].shape
        stream.pix_fmt, stream.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", 800_000
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts = number
            container.mux([] if number in dropped else stream.encode(frame))
        container.mux(stream.encode())
    return path


def with_a_hole(content, share, size=4000):
    start = int(share * len(content))
    return content[:start] + bytes(size) + content[start + size :]
