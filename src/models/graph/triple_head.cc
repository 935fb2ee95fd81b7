#include "models/graph/triple_head.h"

#include <algorithm>
#include <cmath>

#include "kernels/contrast.h"
#include "kernels/elementwise.h"
#include "nn/dense_math.h"

namespace rowmill::models {
namespace {

// Keeps the gradient of a distance finite where two points meet.
constexpr float kLeastSquare = 1e-4F;
constexpr float kExcluded = -1e30F;

struct TripleSettings {
  bool translates;
  float norm_penalty;
  size_t nodes_table;
  size_t relations_table;
};

// Query i starts from the lane's node i: the heads ask for their tails, and the tails for their
// heads. A row of scores has the true entity first, and then the false ones.
class TripleLane {
 public:
  double Run(const TripleSettings& model, const nn::Chunk& chunk) {
    const float scale = chunk.step->scale;
    const nn::GraphLane& lane = chunk.lane();
    translates_ = model.translates;
    triples_ = lane.examples;
    width_ = chunk.weights[model.nodes_table].view().cols;
    entities_ = nn::Sized(entity_buffer_, lane.nodes.size(), width_);
    relations_ = nn::Sized(relation_buffer_, triples_, width_);
    kernels::Pool(chunk.weights[model.nodes_table].view(), {chunk.rows(model.nodes_table)},
                  entities_);
    kernels::Pool(chunk.weights[model.relations_table].view(), {chunk.rows(model.relations_table)},
                  relations_);
    entity_back_ = nn::Zeroed(entity_back_buffer_, entities_.rows, width_);
    relation_back_ = nn::Zeroed(relation_back_buffer_, triples_, width_);

    Score(lane.nodes);
    double loss = kernels::SoftmaxOfFirst(scores_) / 2;
    Backward(scale / 2);
    const float penalty = model.norm_penalty;
    if (penalty != 0) {
      loss += penalty * (Cubes(entities_.Rows(0, 2 * triples_), penalty * scale, entity_back_) +
                         Cubes(relations_, penalty * scale, relation_back_));
    }
    kernels::Scatter(entity_back_, {chunk.slots(model.nodes_table)},
                     chunk.table_gradients[model.nodes_table]);
    kernels::Scatter(relation_back_, {chunk.slots(model.relations_table)},
                     chunk.table_gradients[model.relations_table]);
    return loss;
  }

 private:
  size_t AnswerOf(size_t query) const { return (query + triples_) % (2 * triples_); }
  size_t false_count() const { return entities_.rows - 2 * triples_; }

  void Score(std::span<const table::Key> nodes) {
    queries_ = nn::Sized(query_buffer_, 2 * triples_, width_);
    scores_ = nn::Zeroed(score_buffer_, queries_.rows, 1 + false_count());
    for (size_t i = 0; i < queries_.rows; ++i) {
      MakeQuery(translates_, i < triples_, entities_[i], relations_[i % triples_], width_,
                queries_[i]);
      scores_[i][0] = nn::Dot(queries_[i], entities_[AnswerOf(i)], width_);
    }
    nn::AddProductWithTransposed(queries_, entities_.Rows(queries_.rows, false_count()),
                                 scores_.Cols(1, false_count()));
    if (translates_) TurnIntoDistances();
    // A true entity that was also drawn as a false one is left out.
    std::vector<std::pair<table::Key, size_t>> drawn;
    for (size_t j = 0; j < false_count(); ++j) drawn.emplace_back(nodes[queries_.rows + j], 1 + j);
    std::ranges::sort(drawn);
    for (size_t i = 0; i < queries_.rows; ++i) {
      const table::Key answer = nodes[AnswerOf(i)];
      for (auto at = std::ranges::lower_bound(drawn, std::pair(answer, size_t{0}));
           at != drawn.end() && at->first == answer; ++at)
        scores_[i][at->second] = kExcluded;
    }
  }

  void TurnIntoDistances() {
    distances_ = nn::Sized(distance_buffer_, scores_.rows, scores_.cols);
    std::vector<float> squares(scores_.cols);
    for (size_t j = 0; j < false_count(); ++j)
      squares[1 + j] = nn::Dot(entities_[queries_.rows + j], entities_[queries_.rows + j], width_);
    for (size_t i = 0; i < scores_.rows; ++i) {
      squares[0] = nn::Dot(entities_[AnswerOf(i)], entities_[AnswerOf(i)], width_);
      const float own = nn::Dot(queries_[i], queries_[i], width_);
      float* scores = scores_[i];
      float* distances = distances_[i];
      for (size_t j = 0; j < scores_.cols; ++j)
        distances[j] = std::sqrt(std::abs(own + squares[j] - 2 * scores[j]) + kLeastSquare);
      for (size_t j = 0; j < scores_.cols; ++j) scores[j] = -distances[j];
    }
  }

  // The scores are now probabilities, and become the gradients of the dot products.
  void Backward(float scale) {
    const Matrix query_back = nn::Zeroed(query_back_, queries_.rows, width_);
    const Matrix false_entities = entities_.Rows(queries_.rows, false_count());
    const Matrix false_back = entity_back_.Rows(queries_.rows, false_count());
    std::vector<float> column_sums(scores_.cols);
    const std::vector<float> ones(scores_.cols, 1);
    for (size_t i = 0; i < scores_.rows; ++i) {
      float* logit_gradients = scores_[i];
      logit_gradients[0] -= 1;
      for (size_t j = 0; j < scores_.cols; ++j) logit_gradients[j] *= scale;
      const size_t answer = AnswerOf(i);
      if (translates_) {
        const float* distances = distances_[i];
        for (size_t j = 0; j < scores_.cols; ++j) logit_gradients[j] /= distances[j];
        nn::AddScaled(1, logit_gradients, scores_.cols, column_sums.data());
        nn::AddScaled(-nn::Dot(logit_gradients, ones.data(), scores_.cols), queries_[i], width_,
                      query_back[i]);
        nn::AddScaled(-logit_gradients[0], entities_[answer], width_, entity_back_[answer]);
      }
      nn::AddScaled(logit_gradients[0], entities_[answer], width_, query_back[i]);
      nn::AddScaled(logit_gradients[0], queries_[i], width_, entity_back_[answer]);
    }
    nn::AddProduct(scores_.Cols(1, false_count()), false_entities, query_back);
    nn::TransposedProduct(scores_.Cols(1, false_count()), queries_, false_back);
    for (size_t j = 0; j < false_count() && translates_; ++j)
      nn::AddScaled(-column_sums[1 + j], false_entities[j], width_, false_back[j]);

    for (size_t i = 0; i < queries_.rows; ++i) {
      const size_t triple = i % triples_;
      if (translates_) {
        nn::AddScaled(1, query_back[i], width_, entity_back_[i]);
        nn::AddScaled(i < triples_ ? 1 : -1, query_back[i], width_, relation_back_[triple]);
      } else {
        kernels::AddTimes(query_back.Rows(i, 1), relations_.Rows(triple, 1),
                          entity_back_.Rows(i, 1));
        kernels::AddTimes(query_back.Rows(i, 1), entities_.Rows(i, 1),
                          relation_back_.Rows(triple, 1));
      }
    }
  }

  // Returns the sum of |x|^3, and adds its gradient times `scale`.
  static double Cubes(ConstMatrix values, float scale, Matrix gradients) {
    std::vector<float> signed_squares(values.cols);
    double sum = 0;
    for (size_t row = 0; row < values.rows; ++row) {
      const float* x = values[row];
      for (size_t i = 0; i < values.cols; ++i) signed_squares[i] = x[i] * std::abs(x[i]);
      sum += nn::Dot(signed_squares.data(), x, values.cols);
      nn::AddScaled(3 * scale, signed_squares.data(), values.cols, gradients[row]);
    }
    return sum;
  }

  bool translates_ = false;
  size_t triples_ = 0;
  size_t width_ = 0;
  MatrixBuffer entity_buffer_, relation_buffer_, query_buffer_, score_buffer_, distance_buffer_;
  MatrixBuffer entity_back_buffer_, relation_back_buffer_, query_back_;
  Matrix entities_, relations_, queries_, scores_, distances_, entity_back_, relation_back_;
};

class TripleHead final : public nn::Head {
 public:
  explicit TripleHead(TripleSettings settings) : settings_(settings) {}

  bool sees_lane() const override { return true; }
  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    thread_local TripleLane lane;
    losses[0] += lane.Run(settings_, chunk);
  }

 private:
  TripleSettings settings_;
};

}  // namespace

void MakeQuery(bool translates, bool for_tail, const float* entity, const float* relation,
               size_t width, float* query) {
  const float sign = for_tail ? 1 : -1;
  for (size_t i = 0; i < width; ++i)
    query[i] = translates ? entity[i] + sign * relation[i] : entity[i] * relation[i];
}

std::shared_ptr<const nn::Head> MakeTripleHead(const GraphModel& model) {
  return std::make_shared<TripleHead>(
      TripleSettings{.translates = model.options.model == "transe",
                     .norm_penalty = static_cast<float>(model.options.norm_penalty.value()),
                     .nodes_table = model.nodes_table,
                     .relations_table = model.relations_table});
}

}  // namespace rowmill::models
