sources += files('applicant.cpp', 'entry.cpp', 'listing.cpp', 'lobby.cpp', 'messages.cpp', 'plan.cpp')
