"""The typed SSA form that sits between the front end and the back ends, and its passes."""
