#include "table/keys/lookup.h"

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "kernels/sparse/rows.h"
#include "table/keys/deduplicator.h"

namespace rowmill::table {
namespace {

constexpr size_t kMaxIds = size_t{1} << 30;

void RequireBelow(const KeyList& list, uint64_t limit) {
  for (size_t i = 0; i < list.keys.size(); ++i) {
    const Id id = list.IdAt(i);
    if (id.key < limit && id.name.empty()) continue;
    throw IdOutOfRange(
        "id '{}' is out of range for a table of {} rows. A size of None takes any id",
        Printable(TextOf(id)), limit);
  }
}

}  // namespace

Lookup::Lookup(std::span<const IdList* const> features, std::optional<Key> padding,
               std::optional<uint64_t> limit)
    : starts_{0} {
  IdList joined;
  for (const IdList* feature : features) {
    starts_.push_back(starts_.back() + feature->size());
    if (features.size() > 1) joined.Append(feature->list());
  }
  if (starts_.back() > kMaxIds)
    throw InputError("one lookup takes at most {} ids", FormatCount(kMaxIds));
  const KeyList& all = features.size() == 1 ? features[0]->list() : joined.list();

  thread_local Deduplicator deduplicator;
  thread_local KeyList found;
  positions_.resize(all.keys.size());
  deduplicator.Run(all.keys, all.names, positions_.data(), found);

  const auto pad = padding ? std::ranges::find(found.keys, *padding) : found.keys.end();
  has_padding_ = pad != found.keys.end();
  if (has_padding_) {
    // It trades places with the last.
    const auto from = static_cast<uint32_t>(pad - found.keys.begin());
    const auto last = static_cast<uint32_t>(found.keys.size() - 1);
    for (uint32_t& p : positions_) p = p == from ? last : p == last ? from : p;
    found.keys[from] = found.keys.back();
    found.keys.pop_back();
    if (!found.names.empty()) {
      found.names[from] = found.names.back();
      found.names.pop_back();
    }
  }
  if (limit) RequireBelow(found, *limit);
  distinct_.Append(found);
}

void Lookup::CountOccurrences() {
  if (!distinct_.list().counts.empty()) return;
  for (const uint32_t position : positions_) {
    if (position != padding_position()) distinct_.Count(position, 1);
  }
}

Expansion::Expansion(const Lookup& lookup, size_t feature)
    : positions_(lookup.positions(feature)), padding_position_(lookup.padding_position()) {}

Expansion::Expansion(const Lookup& lookup, size_t feature, std::span<const int64_t> offsets,
                     std::span<const float> weights, bool mean)
    : Expansion(lookup, feature) {
  RequireOffsets(offsets, positions_.size());
  if (!weights.empty() && weights.size() != positions_.size())
    throw InputError("there are {} weights for {} ids", weights.size(), positions_.size());
  // Bags of one id each are the usual case, and need no pooling: the padding's row is zeros.
  const auto is_not_single = [](int64_t begin, int64_t end) { return end != begin + 1; };
  if (weights.empty() && offsets.size() == positions_.size() + 1 &&
      std::ranges::adjacent_find(offsets, is_not_single) == offsets.end()) {
    return;
  }
  offsets_.assign(offsets.begin(), offsets.end());
  factors_.assign(weights.begin(), weights.end());
  if (!mean) return;
  factors_.resize(positions_.size(), 1);
  for (size_t bag = 0; bag < outputs(); ++bag) {
    const auto ids = positions_.subspan(offsets_[bag], offsets_[bag + 1] - offsets_[bag]);
    const auto count = std::ssize(ids) - std::ranges::count(ids, padding_position_);
    const float share = 1 / static_cast<float>(std::max<ptrdiff_t>(count, 1));
    for (size_t i = offsets_[bag]; i < offsets_[bag + 1]; ++i) factors_[i] *= share;
  }
}

void Expansion::Forward(ConstMatrix rows, Matrix out) const {
  RequireShapes(rows, out);
  kernels::Pool(rows, bags(), out);
}

void Expansion::Backward(ConstMatrix gradients, Matrix row_gradients) const {
  RequireShapes(row_gradients, gradients);
  kernels::Scatter(gradients, bags(), row_gradients);
}

void Expansion::RequireShapes(ConstMatrix rows, ConstMatrix out) const {
  ROWMILL_CHECK(rows.rows == padding_position_ + size_t{1} && out.rows == outputs() &&
                rows.cols == out.cols);
}

void RequireOffsets(std::span<const int64_t> offsets, size_t ids) {
  if (offsets.empty() || offsets[0] != 0) throw InputError("offsets must start with 0");
  if (const auto at = std::ranges::adjacent_find(offsets, std::greater<>()); at != offsets.end()) {
    throw InputError("offsets must not fall or pass the number of ids, but {} is followed by {}",
                     at[0], at[1]);
  }
  if (offsets.back() > static_cast<int64_t>(ids))
    throw InputError("the last offset is {}, but there are only {} ids", offsets.back(), ids);
}

}  // namespace rowmill::table
