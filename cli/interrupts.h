#pragma once

namespace subband::cli {

// Makes SIGINT, SIGTERM and SIGHUP set a flag instead of terminating, so that unfinished files can be removed.
void defer_interrupts();
bool is_interrupted();
// Terminates the process with the deferred signal, if there is one.
void deliver_interrupt();

}  // namespace subband::cli
