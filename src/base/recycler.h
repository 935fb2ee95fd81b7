// Hands out large objects and takes them back, from any thread, when their last owner lets go.
// Reusing their memory saves faulting in new pages.

#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace rowmill {

template <class T>
class Recycler {
 public:
  // A new object, or one as its last user left it. It may outlive the recycler.
  std::shared_ptr<T> Take() {
    const std::lock_guard lock(spare_->mutex);
    if (spare_->objects.empty()) spare_->objects.push_back(std::make_unique<T>());
    T* object = spare_->objects.back().release();
    spare_->objects.pop_back();
    return {object, [spare = spare_](T* dropped) {
              const std::lock_guard returning(spare->mutex);
              spare->objects.emplace_back(dropped);
            }};
  }

 private:
  struct Spare {
    std::mutex mutex;
    std::vector<std::unique_ptr<T>> objects;
  };

  std::shared_ptr<Spare> spare_ = std::make_shared<Spare>();
};

}  // namespace rowmill
