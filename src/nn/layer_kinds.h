// Every kind of layer. docs/models.md defines them. A new one is a file with its LayerKind, and its
// name in the two places below.

#pragma once

#include <array>

#include "nn/layer.h"

namespace rowmill::nn {

extern const LayerKind kInputLayer;
extern const LayerKind kFirstOrderLayer;
extern const LayerKind kLinearLayer;
extern const LayerKind kPairSumLayer;
extern const LayerKind kIdPairsLayer;
extern const LayerKind kPairDotsLayer;
extern const LayerKind kConcatLayer;
extern const LayerKind kCrossLayer;
extern const LayerKind kSumLayer;
extern const LayerKind kDropoutLayer;
extern const LayerKind kLayerNormLayer;
extern const LayerKind kItemsLayer;
extern const LayerKind kSumItemsLayer;
extern const LayerKind kMatchLayer;
extern const LayerKind kAttendLayer;
extern const LayerKind kMixtureLayer;
extern const LayerKind kBothLayer;

// A match gives each item's product with the query, times kMatchGain, since vectors are small. Then
// come the item's recencies, whether it is the query's id, and the recencies times that.
inline constexpr float kMatchGain = 16;
inline constexpr size_t kRecencies = 2;
inline constexpr size_t kMatchExtras = 2 * kRecencies + 1;
std::array<float, kRecencies> RecencyOf(size_t later_items);

// Those that a manifest may name.
inline constexpr std::array kLayerKinds = {
    &kInputLayer,     &kFirstOrderLayer, &kLinearLayer,   &kPairSumLayer, &kIdPairsLayer,
    &kPairDotsLayer,  &kConcatLayer,     &kCrossLayer,    &kSumLayer,     &kDropoutLayer,
    &kLayerNormLayer, &kItemsLayer,      &kSumItemsLayer, &kMatchLayer,   &kAttendLayer,
    &kMixtureLayer,   &kBothLayer};

// These need a sampled batch with lookups. A recommender's options say how they are put together.
extern const LayerKind kLookupLayer;
extern const LayerKind kRecencyLayer;

// These need a graph batch. A graph model's manifest has the options that they follow from.
extern const LayerKind kDenseFeaturesLayer;
extern const LayerKind kSparseFeaturesLayer;
extern const LayerKind kNodeVectorsLayer;
extern const LayerKind kNeighbourSumLayer;
extern const LayerKind kNeighbourMaxLayer;
extern const LayerKind kRelationsLayer;
extern const LayerKind kAttentionLayer;

}  // namespace rowmill::nn
