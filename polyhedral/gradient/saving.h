#pragma once

#include <map>
#include <set>

#include "polyhedral/gradient/versions.h"

namespace tc::polyhedral {

/// The versions that a forward pass had better save, each with the type to store it in, for a backward pass
/// that reads `wanted`. That computes the others again. `outputs` are stored anyway, in the types given.
///
/// The choice is a minimum cut, which weighs the bytes of saving against the work of computing again. Nothing
/// is saved that has several times as many elements as the call's arguments: the forward pass does not store
/// it.
[[nodiscard]] std::map<TensorId, Type> choose_saved(const Writer& writer, const Versions& versions,
                                                    const std::set<TensorId>& wanted,
                                                    const std::map<TensorId, Type>& outputs);

}  // namespace tc::polyhedral
