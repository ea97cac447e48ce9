#pragma once

// All of Tutti.

#include <tutti/cuda.hpp>
#include <tutti/dist_tensor.hpp>
#include <tutti/format.hpp>
#include <tutti/functional.hpp>
#include <tutti/gradient_bucketer.hpp>
#include <tutti/init.hpp>
#include <tutti/mesh_collectives.hpp>
#include <tutti/operators.hpp>
#include <tutti/store.hpp>
#include <tutti/time_estimator.hpp>
#include <tutti/version.hpp>
