"""These modules ready an AWS account and a cluster file for `ray up`. None loads torch or Ray."""
