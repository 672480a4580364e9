"""Writes sequential and lossless JPEG streams of random symbols, with structures that no encoder offers."""

import struct
from dataclasses import dataclass

import numpy as np

END_OF_BLOCK, ZERO_RUN = 0x00, 0xF0


@dataclass
class Coding:
    width: int
    height: int
    # The horizontal and vertical sampling factor of each component.
    factors: list
    # The component indices of each scan.
    scans: list
    precision: int = 8
    # 0 selects the sequential DCT process.
    predictor: int = 0
    point_transform: int = 0
    # In MCUs, or in MCU rows if the stream is lossless.
    restart_interval: int = 0
    shares_tables: bool = False


def make_segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def make_random_code(random, symbols):
    """Returns the body of a DHT table for `symbols`, and each symbol's code as a string of bits."""
    values, counts = np.unique(symbols, return_counts=True)
    lengths = [1, 1]
    skew = random.choice([0.0, 0.1, 0.6])
    # One code more than needed, because the code of all ones is reserved.
    while len(lengths) <= len(values):
        candidates = sorted(length for length in lengths if length < 16)
        length = candidates[-1] if random.random() < skew else candidates[random.integers(len(candidates))]
        lengths.remove(length)
        lengths += [length + 1] * 2
    lengths = sorted(lengths)[:-1]
    values = (values[np.argsort(-counts)] if random.random() < 0.7 else random.permutation(values)).tolist()
    codes, code, previous_length = {}, 0, 0
    for value, length in zip(values, lengths, strict=True):
        code <<= length - previous_length
        codes[value], code, previous_length = f"{code:0{length}b}", code + 1, length
    return bytes([lengths.count(length) for length in range(1, 17)] + values), codes


def code_value(value, run=0):
    """Returns the symbol and the extra bits of a coefficient or a difference."""
    size = abs(value).bit_length()
    return run << 4 | size, f"{value if value > 0 else value + 2**size - 1:0{size}b}" if 0 < size < 16 else ""


def make_ac_symbols(random, max_magnitude):
    count = random.choice([0, 1, 3, 8, 20, 63])
    last_index = max(count, random.choice([5, 13, 40, 63]))
    indices = np.sort(random.choice(last_index, count, replace=False)) + 1
    # Larger sums would overflow the IDCT, where libjpeg-turbo's results depend on the processor.
    limit = max(2, max_magnitude // max(count, 1))
    values = np.exp(random.random(count) * np.log(limit)).astype(int) * random.choice([-1, 1], count)
    symbols, previous_index = [], 0
    for index, value in zip(indices.tolist(), values.tolist(), strict=True):
        run, previous_index = index - previous_index - 1, index
        symbols += [(ZERO_RUN, "")] * (run // 16) + [code_value(value, run % 16)]
    return symbols + [(END_OF_BLOCK, "")] * (previous_index < 63)


def make_interval(random, coding, unit_components, mcu_count):
    """Returns (table, symbol, extra bits) for each symbol of a restart interval. A table is (class, destination)."""
    symbols, predictions = [], dict.fromkeys(unit_components, 0)
    scale = 2 ** (coding.precision - 8)
    max_difference = int(2 ** random.integers(1, 17))
    for component in unit_components * mcu_count:
        destination = 0 if coding.shares_tables else component
        if coding.predictor:
            difference = 32768 if random.random() < 0.01 else int(random.integers(1 - max_difference, max_difference))
            symbols.append(((0, destination), *code_value(max(-32767, min(difference, 32768)))))
            continue
        dc_value = int(random.integers(-200 * scale, 200 * scale)) if random.random() < 0.7 else predictions[component]
        symbols.append(((0, destination), *code_value(dc_value - predictions[component])))
        symbols += [((1, destination), *symbol) for symbol in make_ac_symbols(random, 200 * scale)]
        predictions[component] = dc_value
    return symbols


def make_scan(random, coding, components):
    unit_size = 1 if coding.predictor else 8
    max_x, max_y = np.max(coding.factors, axis=0).tolist()
    if len(components) == 1:
        factor_x, factor_y = coding.factors[components[0]]
        unit_components = components
    else:
        factor_x = factor_y = 1
        unit_components = [c for c in components for _ in range(coding.factors[c][0] * coding.factors[c][1])]
    columns = -(-coding.width * factor_x // (unit_size * max_x))
    mcu_count = columns * -(-coding.height * factor_y // (unit_size * max_y))
    # libjpeg-turbo restarts a lossless scan of one component only at multiples of its vertical factor.
    interval = coding.restart_interval * (columns * factor_y if coding.predictor else 1)
    starts = range(0, mcu_count, interval or mcu_count)
    intervals = [make_interval(random, coding, unit_components, min(starts.step, mcu_count - i)) for i in starts]

    stream, symbols_by_table, codes = make_segment(0xDD, struct.pack(">H", interval)), {}, {}
    for table, symbol, _ in (entry for symbols in intervals for entry in symbols):
        symbols_by_table.setdefault(table, []).append(symbol)
    for (table_class, destination), symbols in symbols_by_table.items():
        body, codes[table_class, destination] = make_random_code(random, symbols)
        stream += make_segment(0xC4, bytes([table_class << 4 | destination]) + body)
    selectors = [byte for c in components for byte in (c + 1, 0 if coding.shares_tables else c * 0x11)]
    parameters = [coding.predictor, 0, coding.point_transform] if coding.predictor else [0, 63, 0]
    stream += make_segment(0xDA, [len(components), *selectors, *parameters])
    for index, symbols in enumerate(intervals):
        bits = "".join(codes[table][symbol] + extra_bits for table, symbol, extra_bits in symbols)
        bits += "1" * (-len(bits) % 8)
        stream += bytes([0xFF, 0xD0 + (index - 1) % 8]) if index else b""
        stream += int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\x00")
    return stream


def write_jpeg(coding, seed):
    random = np.random.default_rng(seed)
    stream = b"\xff\xd8"
    frame = struct.pack(">BHHB", coding.precision, coding.height, coding.width, len(coding.factors))
    for c, (factor_x, factor_y) in enumerate(coding.factors):
        frame += bytes([c + 1, factor_x << 4 | factor_y, 0 if coding.predictor or coding.shares_tables else c])
        has_16_bits = random.random() < 0.3
        steps = random.integers(1, 5, 64).astype(">u2" if has_16_bits else "u1")
        stream += make_segment(0xDB, bytes([has_16_bits << 4 | c]) + steps.tobytes())
    stream += make_segment(0xC3 if coding.predictor else 0xC1, frame)
    return stream + b"".join(make_scan(random, coding, components) for components in coding.scans) + b"\xff\xd9"


def make_random_coding(random, is_lossless, max_side):
    count = random.choice([1, 2, 3, 3, 3, 4])
    max_factors = random.choice([1, 1, 2, 2, 2, 3, 4], 2).tolist()
    factors = [tuple(max_factors)] + [(1, 1)] * (count - 1)
    if random.random() < 0.3:
        divisors = [[d for d in range(1, limit + 1) if limit % d == 0] for limit in max_factors]
        factors[1:] = [tuple(int(random.choice(options)) for options in divisors) for _ in factors[1:]]
        factors = [factors[i] for i in random.permutation(count)]
    split = random.choice([count, count, 1, 2])
    groups = [group for group in (list(range(count))[:split], list(range(count))[split:]) if group]
    scans = []
    for group in groups[:: random.choice([1, -1])]:
        # T.81 allows 10 data units in an MCU.
        scans += [group] if sum(factors[c][0] * factors[c][1] for c in group) <= 10 else [[c] for c in group]
    coding = Coding(*np.exp(random.random(2) ** 0.5 * np.log(max_side)).astype(int).tolist(), factors, scans)
    coding.restart_interval = int(random.choice([0, 0, 0, 1, 2, 7, 40]))
    coding.shares_tables = bool(random.random() < 0.3)
    coding.precision = int(random.integers(2, 17) if is_lossless else random.choice([8, 8, 12]))
    if is_lossless:
        coding.predictor = int(random.integers(1, 8))
        coding.point_transform = int(random.integers(coding.precision)) * (random.random() < 0.3)
    return coding
