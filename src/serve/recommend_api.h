// POST /v1/recommend, as docs/recommending.md defines it.
#pragma once

#include <string>

#include "serve/served_recommender.h"

namespace rowmill::serve {

// A bad request throws an InputError that names the field.
std::string AnswerRecommend(const ServedRecommender& model, std::string request);

}  // namespace rowmill::serve
