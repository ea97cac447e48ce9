#pragma once

// All of Tutti.

#include <tutti/format.hpp>
#include <tutti/functional.hpp>
#include <tutti/gradient_bucketer.hpp>
#include <tutti/init.hpp>
#include <tutti/operators.hpp>
#include <tutti/store.hpp>
