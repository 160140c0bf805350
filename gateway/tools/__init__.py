"""The tools that the gateway runs itself, and the policy under which they run."""

from gateway.tools.builtin import builtin_tools
from gateway.tools.tool import Tool, ToolContext, ToolError
from gateway.tools.toolbox import Toolbox

__all__ = ["Tool", "ToolContext", "ToolError", "Toolbox", "builtin_tools"]
