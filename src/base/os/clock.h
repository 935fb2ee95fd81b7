// Tells the time.
#pragma once

#include <chrono>

namespace rowmill {

// Seconds since an arbitrary moment. Never goes back.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Seconds since 1970, which hosts agree on.
inline double WallTime() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Adds its own lifetime to a total.
class ScopedTimer {
 public:
  explicit ScopedTimer(double& seconds) : seconds_(seconds) {}
  ScopedTimer(const ScopedTimer&) = delete;
  ScopedTimer& operator=(const ScopedTimer&) = delete;
  ~ScopedTimer() { seconds_ += Now() - start_; }

 private:
  double& seconds_;
  double start_ = Now();
};

}  // namespace rowmill
