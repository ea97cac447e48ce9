#pragma once

// All of Tutti, but for dlpack.hpp, mpi.hpp, testing.hpp and unless.hpp.

#include <tutti/checkpoint.hpp>
#include <tutti/cuda.hpp>
#include <tutti/dist_tensor.hpp>
#include <tutti/format.hpp>
#include <tutti/functional.hpp>
#include <tutti/gradient_bucketer.hpp>
#include <tutti/init.hpp>
#include <tutti/matrix.hpp>
#include <tutti/mesh_collectives.hpp>
#include <tutti/operators.hpp>
#include <tutti/shared_memory.hpp>
#include <tutti/store.hpp>
#include <tutti/time_estimator.hpp>
#include <tutti/version.hpp>
