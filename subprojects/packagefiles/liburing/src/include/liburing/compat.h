/* liburing's configure script would make this file. With the headers of Linux 5.6 or later, it needs only these. */
#pragma once

#include <linux/openat2.h>
#include <linux/time_types.h>
