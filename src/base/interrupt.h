#pragma once

// Orderly stopping on Ctrl-C and SIGTERM.
namespace rowmill {

// From now on these signals only set the flag below. Ctrl-C again, seconds later, ends the process.
void CatchInterrupts();
// For a host that handles signals itself, such as Python: sets or clears the flag.
void SetInterruptRequested(bool requested);
bool InterruptRequested();
void ThrowIfInterrupted();

}  // namespace rowmill
