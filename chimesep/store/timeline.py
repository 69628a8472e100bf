"""Decoding an FFmpeg audio stream to contiguous frames, with silence where packets are missing."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

lazy import av

from chimesep.messages import InputError
from chimesep.store.chunks import TAG_SIGNATURES, warn_once

# Smaller deviations are jitter: Vorbis timestamps deviate by up to a quarter of a block.
MIN_GAP_SECONDS = 0.05
MAX_TOTAL_GAP_SECONDS = 3600
MIN_DISCONTINUITY_SECONDS = 1  # a larger backward step restarts the timestamps
MAX_CHAINED_GAP_SECONDS = 10  # a larger forward step in a chained Ogg file starts a new link
MAX_FALSE_FRAME_SECONDS = 0.25  # of frames with another format, decoded from a tag or damage
MAX_OGG_PAGE_BYTES = 1 << 16
MAX_PACKET_SECONDS = 0.12  # of Opus and Vorbis
MAX_REPORTED_GAPS = 3
SILENT_FRAME_SAMPLES = 1 << 14


class FrameReader:
    """Reads the frames of `stream` once. `end_timestamp` is its declared end, if that is exact."""

    def __init__(
        self,
        path: str | Path,
        container: av.container.InputContainer,
        stream: av.AudioStream,
        end_timestamp: int | None,
    ) -> None:
        self._path = path
        self._container = container
        self._stream = stream
        self._end_timestamp = end_timestamp
        self._format_name = container.format.name
        self._tick_seconds = float(stream.time_base or 0)
        self._gaps: list[tuple[float, float]] = []  # start and stop, in seconds
        self._silence_seconds = 0.0
        self._start_timestamp: int | None = None  # None selects the first frame's timestamp
        self.is_after_error = False  # whether a packet failed after the latest frame
        self._is_after_tag = False  # whether that packet was a tag between concatenated files
        self.byte_offset = 0  # of the latest decoded packet of an MP3 or AAC file

    def read_frames(self, start: int) -> Iterator[av.AudioFrame]:
        """Return the frames from timestamp `start`, which must count samples if it is nonzero."""
        if start:
            self._container.seek(start, stream=self._stream)
        elif len(self._container.streams) > 1 and self._format_name not in ("mp3", "flac", "aac"):
            # The file's timeline begins with its earliest stream.
            start_seconds = (self._container.start_time or 0) / av.time_base
            self._start_timestamp = round(start_seconds / self._tick_seconds)
        return self._fill_gaps(self._decode_packets(start), is_seek=start > 0)

    def warn_about_gaps(self) -> None:
        """Log the intervals after the first frame that were filled with silence."""
        if not self._gaps:
            return
        times = ", ".join(f"{a:.2f}-{b:.2f} s" for a, b in self._gaps[:MAX_REPORTED_GAPS])
        if len(self._gaps) > MAX_REPORTED_GAPS:
            times += f" and in {len(self._gaps) - MAX_REPORTED_GAPS} more gaps"
        warn_once(f"{self._path}: audio is missing or damaged at {times}, and is read as silence")

    def _fill_gaps(self, frames: Iterator[av.AudioFrame], is_seek: bool) -> Iterator[av.AudioFrame]:
        rate = 0
        origin = 0.0  # the timestamp of position 0, in samples
        position = 0
        for frame in frames:
            timestamp = frame.pts
            if not rate:
                rate = frame.sample_rate
                samples_per_tick = rate * self._tick_seconds
                tolerance = 0.5 if self._format_name == "flac" else MIN_GAP_SECONDS * rate
                start = timestamp if self._start_timestamp is None else self._start_timestamp
                origin = min(start or 0, timestamp or 0) * samples_per_tick
            gap = (
                0 if timestamp is None else round(timestamp * samples_per_tick - origin) - position
            )
            if gap > tolerance or (self.is_after_error and gap > samples_per_tick):
                if gap > MAX_CHAINED_GAP_SECONDS * rate and self._is_chained():
                    origin += gap
                else:
                    if (position or is_seek or self.is_after_error) and not self._is_after_tag:
                        gap_start = (position + (origin if is_seek else 0)) / rate
                        self._gaps.append((gap_start, gap_start + gap / rate))
                    yield from self._make_silent_frames(frame, round(origin) + position, gap)
                    position += gap
            elif gap < -MIN_DISCONTINUITY_SECONDS * rate:
                origin += gap
            self.is_after_error = self._is_after_tag = False
            position += frame.samples
            yield frame

    def _make_silent_frames(
        self, template: av.AudioFrame, position: int, sample_count: int
    ) -> Iterator[av.AudioFrame]:
        self._silence_seconds += sample_count / template.sample_rate
        if self._silence_seconds > MAX_TOTAL_GAP_SECONDS:
            raise InputError(
                f"{self._path} has {self._silence_seconds:.0f} s of gaps in its timestamps, and "
                f"the limit is {MAX_TOTAL_GAP_SECONDS} s: convert it to WAV, which removes the gaps"
            )
        zero = b"\x80" if template.format.name.startswith("u8") else b"\0"
        for index in range(0, sample_count, SILENT_FRAME_SAMPLES):
            frame_samples = min(SILENT_FRAME_SAMPLES, sample_count - index)
            frame = av.AudioFrame(template.format, template.layout, frame_samples)
            frame.sample_rate = template.sample_rate
            frame.pts = position + index
            if template.time_base:
                frame.time_base = template.time_base
            for plane in frame.planes:
                plane.update(zero * plane.buffer_size)
            yield frame

    def _decode_packets(self, start: int) -> Iterator[av.AudioFrame]:
        """Skip undecodable packets. Raise the decoding error if no packet is decodable."""
        packets: Iterable[av.Packet] = self._container.demux(self._stream)
        if self._format_name == "ogg":
            packets = self._correct_ogg_timestamps(packets)
        is_raw_stream = self._format_name in ("mp3", "aac")
        first_format = None
        false_frame_seconds = 0.0
        decoding_error = None
        has_frames = False
        for packet in packets:
            timestamp = packet.pts if start else None
            if timestamp is not None and timestamp + (packet.duration or start) <= start:
                self._start_timestamp = start  # so a later first frame is a gap, not a bad seek
                continue
            try:
                frames = self._stream.decode(packet)
            except MemoryError:
                raise
            except av.FFmpegError as error:
                decoding_error = error
                self._is_after_tag = is_raw_stream and bytes(packet).startswith(TAG_SIGNATURES)
                self.is_after_error = True
                if not has_frames and self._start_timestamp is None:
                    self._start_timestamp = packet.pts
                continue
            for frame in frames:
                if is_raw_stream:
                    frame_format = frame.sample_rate, frame.layout.nb_channels
                    first_format = first_format or frame_format
                    if frame_format != first_format:
                        false_frame_seconds += frame.samples / frame.sample_rate
                        if false_frame_seconds > MAX_FALSE_FRAME_SECONDS:
                            raise make_format_change_error(self._path)
                        self.is_after_error = True
                        continue
                    self.byte_offset = packet.pos or self.byte_offset
                has_frames = True
                yield frame
        if decoding_error and not has_frames:
            raise decoding_error

    def _correct_ogg_timestamps(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Delay the packets of the page that follows a lost page.

        A page stores the time of its end, but FFmpeg counts on from the end of the previous page.
        Its timestamps therefore jump one page after the loss.
        """
        page: list[av.Packet] = []
        page_position = None
        for packet in packets:
            if packet.pos != page_position:  # the final, empty packet has no position
                if page:
                    self._delay_page(page, packet.pts if packet.size else self._end_timestamp)
                    yield from page
                page = []
                page_position = packet.pos
            page.append(packet)
        yield from page

    def _delay_page(self, page: list[av.Packet], end_timestamp: int | None) -> None:
        """Shift the timestamps of `page` so that it ends at `end_timestamp`, if that is later."""
        last = page[-1]
        if end_timestamp is None or last.pts is None:
            return
        duration = last.duration or 0
        if len(page) > 1 and (previous_duration := page[-2].duration):
            # FFmpeg extends the duration of a stream's last packet to the declared end.
            is_extended = (duration - previous_duration) * self._tick_seconds > MAX_PACKET_SECONDS
            duration = previous_duration if is_extended else duration
        delay = end_timestamp - last.pts - duration
        if delay * self._tick_seconds > MIN_GAP_SECONDS and not self._is_chained():
            for packet in page:
                if packet.pts is not None:
                    packet.pts += delay

    def _is_chained(self) -> bool:
        is_single_ogg = self._format_name == "ogg" and len(self._container.streams) == 1
        return is_single_ogg and not is_unchained_ogg(self._path)


def is_unchained_ogg(path: str | Path) -> bool:
    """Return whether the first and last Ogg pages have the same stream serial number.

    Timestamps restart in each link of a chained file. Neither library reports a chain.
    """
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        first_serial = file.read(18)[14:]
        file.seek(max(file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES, 0))
        return file.read().rpartition(b"OggS\0")[2][9:13] == first_serial


def make_format_change_error(path: str | Path) -> InputError:
    """Return the error for a stream whose sample rate or channel count is not constant."""
    return InputError(f"{path} changes its rate or channel count: split it at the change")
