#pragma once

/// Exports a symbol from the shared library, in which symbols are hidden by default.
#define SUBBAND_API __attribute__((visibility("default")))
/// Hides an implementation class that is nested in an exported class.
#define SUBBAND_PRIVATE __attribute__((visibility("hidden")))
