#pragma once

// The names that the manual's fragments use without declaring them. Fragments are never linked, so none is defined.

#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

using namespace std::chrono_literals;

extern asio::any_io_executor executor;
extern tutti::Group world, group;
extern tutti::DeviceMesh mesh;
extern tutti::MeshTopology topology;
extern tutti::Store store;
extern tutti::Stream stream;
extern tutti::Tensor x, weights;
extern std::vector<float> values, gradients, partial_answer;
extern int rank;
extern std::uint64_t request_id;

asio::awaitable<void> program(tutti::Group world);
asio::awaitable<void> training_step(tutti::DeviceMesh mesh);
void launch_my_kernel(void* data, tutti::Stream stream);
void warn(const std::string& message);
void log(tutti::LogLevel level, const std::string& group, const std::string& message);
std::shared_ptr<tutti::StoreBackend> open_my_redis(const std::string& url);
