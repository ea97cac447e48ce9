#pragma once

#include <tutti/tutti.hpp>

#include "net.hpp"

namespace inference {

/// The life of every rank but 0: it takes its part in each job, until rank 0 has stopped or gone.
asio::awaitable<void> work(tutti::Group world);

}  // namespace inference
