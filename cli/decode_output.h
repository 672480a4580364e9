// What `subband decode` shares between standalone images and containers.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "commands.h"
#include "writers.h"

namespace subband::cli {

class ContainerReader;

// Describes the result of decoding `info` with `options`, whose samples have `type`.
Raster make_result_raster(const Info& info, const DecodeCommand& options, int64_t width, int64_t height,
                          SampleType type);

// Returns the writer of the file format, preceded by the conversions that `options` need.
std::unique_ptr<RowWriter> open_result_writer(const DecodeCommand& options, WriterOptions writer_options,
                                              OutputFile& file, const Raster& raster);

// Returns false if an interrupt stopped it.
bool write_rows(RowWriter& writer, std::span<const uint8_t> rows, size_t row_bytes);

void decode_containers(std::span<const Job> jobs, const DecodeCommand& options, FileFormat format,
                       ContainerReader& reader, Console& console);

}  // namespace subband::cli
