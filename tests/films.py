"""Videos at 25 frames a second, whole or damaged."""

import av


def film(path, images, codec, dropped=(), **options):
    index_first = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(path, "w", options=index_first) as container:
        stream = container.add_stream(codec, 25, options={"g": "8", **options})
        coder = stream.codec_context
        coder.thread_count = 1  # So that the bytes are the same on any machine.
        coder.height, coder.width = images[0].shape
        coder.pix_fmt, coder.bit_rate = "yuvj420p" if codec == "mjpeg" else "yuv420p", 800_000
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "gray")
            frame.pts = number
            container.mux([] if number in dropped else stream.encode(frame))
        container.mux(stream.encode())
    return path


def with_a_hole(content, share, size=4000):
    start = int(share * len(content))
    return content[:start] + bytes(size) + content[start + size :]
