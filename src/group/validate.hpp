#pragma once

#include "group/call_builder.hpp"

/// Each collective's rules for its arguments, shared by its in-place, coalesced and functional forms.
namespace tutti::validate {

/// For a call that has its tensors: every element is reduced with those at the same place.
void reduction(CallBuilder& builder, const Reduction& op);

/// `output` may be `input`.
void broadcast(CallBuilder& builder, const Input& output, const Input& input, int root);
void all_gather(CallBuilder& builder, const Outputs& output, const Input& input, Splits splits);
void reduce_scatter(CallBuilder& builder, const Output& output, const Inputs& input, const Reduction& op,
                    Splits splits);
void gather(CallBuilder& builder, const Outputs& output, const Input& input, int root);
void scatter(CallBuilder& builder, const Output& output, const Inputs& input, int root);
void all_to_all(CallBuilder& builder, const Outputs& output, const Inputs& input, Splits output_splits,
                Splits input_splits);
void send(CallBuilder& builder, const Input& tensor, int destination);
void receive_from(CallBuilder& builder, int source);

/// The elements in one entry of dimension 0, which `tensor` must have.
std::int64_t row_elements(const Tensor& tensor, std::string_view argument);

/// Throws unless `splits`, or else equal shares, divide dimension 0 of `tensor` among `ranks`.
void rows(const Tensor& tensor, Splits splits, int ranks, std::string_view argument);

/// How many entries of dimension 0 of `tensor` belong to each rank: `splits` if there are any, or else equal shares.
std::vector<std::int64_t> rows_by_rank(const Tensor& tensor, Splits splits, int ranks, std::string_view argument);

}  // namespace tutti::validate
