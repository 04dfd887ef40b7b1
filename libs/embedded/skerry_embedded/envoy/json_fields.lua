-- An Envoy filter. json_fields.py puts these before it:
--   REFUSAL: how the message starts when Envoy itself refuses a request
--   REQUESTS: each method's path, and the name of its request message
--   MESSAGES: each message's fields and their types' names; a map has the one field "*"
-- It looks at keys only. Syntax and values are for the transcoder to judge.

local function end_of_string(text, opening)
  local at = text:find('["\\]', opening + 1)
  while at and text:sub(at, at) == "\\" do
    at = text:find('["\\]', at + 2)
  end
  return at
end

-- Returns the first key that its message does not have, and that message's name.
local function find_unknown_field(text, request)
  local enclosing, expected = {}, request
  local at = text:find('["{}]')
  while at do
    local mark = text:sub(at, at)
    if mark == "{" then
      table.insert(enclosing, expected or "")
    elseif mark == "}" then
      expected = table.remove(enclosing) -- A list's next item has the same type.
    else
      local closing = end_of_string(text, at)
      if not closing then
        return nil
      end
      if text:find("^%s*:", closing + 1) then
        local key, message = text:sub(at + 1, closing - 1), enclosing[#enclosing]
        local fields = MESSAGES[message or ""]
        expected = fields and (fields[key] or fields["*"])
        if fields and not expected then
          return key, message
        end
      end
      at = closing
    end
    at = text:find('["{}]', at + 1)
  end
end

function envoy_on_request(handle)
  local headers = handle:headers()
  if (headers:get("content-type") or ""):find("^application/grpc") then
    return
  end
  headers:replace(JSON_HEADER, "1")
  local request = REQUESTS[(headers:get(":path") or ""):match("^[^?]*")]
  local body = request and handle:body()
  if not body then
    return
  end
  local key, message = find_unknown_field(body:getBytes(0, body:length()), request)
  if key then
    local name = key:sub(1, 100):match("^[^=:\\]*") -- `NAME=value` can end up as a key.
    local complaint = ("%s has no field `%s`."):format(message:sub(2), name)
    handle:respond({ [":status"] = "400" }, complaint)
  end
end

-- Both the cause and the result are the inside of a JSON string.
local function without_values(cause)
  local field, rest = cause:match("^([%w_.%[%]]*): invalid value (.*)")
  if not field then
    return cause:match("^[^\\]*") -- An excerpt of the body follows on the next line.
  end
  local kind = rest:match("^.* for type ([%w_./]+)$") or "of this field"
  kind = kind:gsub("^type.googleapis.com/", "")
  local form = kind == "google.protobuf.Duration" and "; write seconds, such as `90s`" or ""
  return ("%s: invalid value for type %s%s."):format(field, kind, form)
end

function envoy_on_response(handle)
  local body = handle:headers():get(":status") == "400" and handle:body()
  if not body then
    return
  end
  local text = body:getBytes(0, body:length())
  local _, opening = text:find('"message":"' .. REFUSAL, 1, true)
  local closing = opening and end_of_string(text, opening)
  if closing then
    local cause = without_values(text:sub(opening + 1, closing - 1))
    local length = body:setBytes(text:sub(1, opening) .. cause .. text:sub(closing))
    handle:headers():replace("content-length", tostring(length))
  end
end
