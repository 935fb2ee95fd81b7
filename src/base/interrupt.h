#pragma once

// Orderly stopping on Ctrl-C and SIGTERM.
namespace rowmill {

// From now on these signals only set the flag below. Ctrl-C again, seconds later, ends the process.
void CatchInterrupts();
bool InterruptRequested();
void ThrowIfInterrupted();

}  // namespace rowmill
