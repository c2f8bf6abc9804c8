import Codecs
import ProxyProtocol
import UpstreamAPI

/// RFC 6902, for `^P`. Work is charged to a budget, since a few `copy` steps could otherwise double a value for ever.
struct JSONPatch {
    private typealias Name = UnsafeBufferPointer<UInt8>
    /// A name that was in the document keeps its `spelling`, or a patch that changes nothing could change the text.
    private typealias Member = (name: Name, spelling: JSONNode?, value: Value)

    /// Only the containers on a step's path are opened. All else stays the text that it was.
    private enum Value {
        case closed(JSONNode)
        case array([Value])
        case object([Member])

        var opened: Value {
            guard case .closed(let node) = self else { return self }
            guard var parts = node.namesAndValues else {
                return node.elements.map { .array($0.map(Value.closed)) } ?? self
            }
            var members: [Member] = []
            members.reserveCapacity(parts.underestimatedCount / 2)
            while let key = parts.next(), let name = key.utf8, let value = parts.next() {
                members.append((name, key, .closed(value)))
            }
            return .object(members)
        }

        func write(to out: inout JSONWriter) {
            switch self {
            case .closed(let node): out.put(node.source)
            case .array(let elements):
                out.put("[")
                for element in elements {
                    element.write(to: &out)
                    out.put(",")
                }
                out.close(with: "]")
            case .object(let members):
                out.put("{")
                for member in members {
                    if let spelling = member.spelling { out.put(spelling.source) } else { out.put(string: member.name) }
                    out.put(":")
                    member.value.write(to: &out)
                    out.put(",")
                }
                out.close(with: "}")
            }
        }
    }

    private enum Edit {
        case read
        case add(Value)
        case replace(Value)
        case remove
    }

    private static let maxDepth = 128
    private static let misfit = ServerFault.unusable("a JSON Patch does not fit the previous value")
    private static let malformed = ServerFault.unusable("a JSON Patch is malformed")
    private static let tooLarge = ServerFault.unusable("a JSON Patch makes a value too large or too deep")

    private var budget: Int
    /// Room for the names in all the steps' paths, which together are no longer than the patch.
    private var nameRoom: UnsafeMutableBufferPointer<UInt8>.SubSequence

    static func apply(_ patch: [UInt8], to previous: [UInt8], limit: Int) throws(ServerFault) -> [UInt8] {
        let room = UnsafeMutableBufferPointer<UInt8>.allocate(capacity: patch.count)
        defer { room.deallocate() }
        var patcher = JSONPatch(budget: limit, nameRoom: room[...])
        return try read(previous, or: misfit) { root throws(ServerFault) in
            try read(patch, or: malformed) { steps throws(ServerFault) in
                guard let steps = steps.elements else { throw malformed }
                var document = Value.closed(root)
                for step in steps { try patcher.apply(step, to: &document) }
                var out = JSONWriter(expecting: previous.count + patch.count)
                document.write(to: &out)
                return JSONReader.withoutSpacing(out)
            }
        }
    }

    private static func read(_ text: [UInt8], or fault: ServerFault, use: (JSONNode) throws(ServerFault) -> [UInt8])
        throws(ServerFault) -> [UInt8]
    {
        let result = try? JSONReader.read(text.span, maxDepth: maxDepth, replacingLoneSurrogates: true) { root in
            Result { () throws(ServerFault) in try use(root) }
        }
        return try (result ?? .failure(fault)).get()
    }

    private mutating func apply(_ step: JSONNode, to document: inout Value) throws(ServerFault) {
        let path = try pointer(step["path"])[...]
        // Not `step["value"]`, which reads null as absent.
        var operand: Value?
        if let members = step.members { for (key, value) in members where "value" ~= key { operand = .closed(value) } }
        switch (step["op"]?.string, operand) {
        case ("replace", let value?): try edit(&document, at: path, .replace(try charged(value, depth: path.count)))
        case ("add", let value?): try edit(&document, at: path, .add(try charged(value, depth: path.count)))
        case ("remove", _): try edit(&document, at: path, .remove)
        case ("test", let value?):
            guard try isEqual(try edit(&document, at: path, .read), value) else { throw Self.misfit }
        case ("copy", _), ("move", _):
            let source = try pointer(step["from"])[...]
            let value = try charged(try edit(&document, at: source, .read), depth: path.count)
            if step["op"]?.string == "move" {
                if path.starts(with: source, by: { $0.isSame(as: $1) }) {
                    if source.count == path.count { return }
                    throw Self.misfit
                }
                try edit(&document, at: source, .remove)
            }
            try edit(&document, at: path, .add(value))
        default: throw Self.malformed
        }
    }

    private mutating func pointer(_ node: JSONNode?) throws(ServerFault) -> [Name] {
        guard let text = node?.utf8, text.first ?? UInt8(ascii: "/") == UInt8(ascii: "/") else { throw Self.malformed }
        var (names, index) = ([Name](), 1)
        while index <= text.count {
            guard names.count < Self.maxDepth else { throw Self.malformed }
            var end = nameRoom.startIndex
            while index < text.count, text[index] != UInt8(ascii: "/") {
                let escape = text[index] == UInt8(ascii: "~") && index + 1 < text.count ? text[index + 1] : 0
                let isEscape = escape == UInt8(ascii: "0") || escape == UInt8(ascii: "1")
                nameRoom[end] = escape == UInt8(ascii: "1") ? UInt8(ascii: "/") : text[index]
                (end, index) = (end + 1, index + (isEscape ? 2 : 1))
            }
            names.append(Name(rebasing: nameRoom[..<end]))
            (nameRoom, index) = (nameRoom[end...], index + 1)
        }
        return names
    }

    /// Returns the value that was at the path, or the new one. Each container is taken out of its parent while it
    /// changes, so that it is not copied.
    @discardableResult private mutating func edit(_ value: inout Value, at path: ArraySlice<Name>, _ change: Edit)
        throws(ServerFault) -> Value
    {
        guard let name = path.first else {
            switch change {
            case .read: break
            case .add(let new), .replace(let new): value = new
            case .remove: throw Self.misfit
            }
            return value
        }
        let isLast = path.count == 1
        switch exchange(&value, with: .array([])).opened {
        case .object(var members):
            defer { value = .object(members) }
            switch (try position(of: name, in: members), change) {
            case (nil, .add(let new)) where isLast:
                members.append((name, nil, new))
                return new
            case (nil, _): throw Self.misfit
            case (let index?, .remove) where isLast: return members.remove(at: index).value
            case (let index?, _): return try edit(&members[index].value, at: path.dropFirst(), change)
            }
        case .array(var elements):
            defer { value = .array(elements) }
            guard let index = Self.index(name, end: elements.count) else { throw Self.misfit }
            switch change {
            case .add(let new) where isLast && index <= elements.count:
                try charge((elements.count - index) / 16)
                elements.insert(new, at: index)
                return new
            case _ where index >= elements.count: throw Self.misfit
            case .remove where isLast:
                try charge((elements.count - index) / 16)
                return elements.remove(at: index)
            default: return try edit(&elements[index], at: path.dropFirst(), change)
            }
        case .closed: throw Self.misfit
        }
    }

    private static func index(_ name: Name, end: Int) -> Int? {
        let text = String(decoding: name, as: UTF8.self)
        return text == "-" ? end : Int(text).flatMap { $0 >= 0 && String($0) == text ? $0 : nil }
    }

    private mutating func position(of name: Name, in members: [Member]) throws(ServerFault) -> Int? {
        try charge(members.count)
        return members.indices.last { members[$0].name.isSame(as: name) }
    }

    /// Compares as JSON values: the order of members and the spelling of numbers do not count.
    private mutating func isEqual(_ left: Value, _ right: Value) throws(ServerFault) -> Bool {
        switch (left.opened, right.opened) {
        case (.array(let left), .array(let right)):
            guard left.count == right.count else { return false }
            for (one, other) in zip(left, right) where try !isEqual(one, other) { return false }
            return true
        case (.object(let left), .object(let right)):
            guard left.count == right.count else { return false }
            for member in right {
                guard let index = try position(of: member.name, in: left), try isEqual(left[index].value, member.value)
                else { return false }
            }
            return true
        case (.closed(let left), .closed(let right)):
            if case (.number, .number) = (left.json, right.json) { return left.double == right.double }
            return left.json == right.json
        default: return false
        }
    }

    /// Charges about the written size of a value that will sit `depth` levels down.
    @discardableResult private mutating func charged(_ value: Value, depth: Int) throws(ServerFault) -> Value {
        guard depth <= Self.maxDepth else { throw Self.tooLarge }
        try charge(4)
        switch value {
        case .closed(let node):
            try charge(node.source.count)
            guard depth + node.depth <= Self.maxDepth else { throw Self.tooLarge }
        case .array(let elements):
            for element in elements { try charged(element, depth: depth + 1) }
        case .object(let members):
            for member in members {
                try charge(member.name.count)
                try charged(member.value, depth: depth + 1)
            }
        }
        return value
    }

    private mutating func charge(_ cost: Int) throws(ServerFault) {
        budget -= cost
        guard budget >= 0 else { throw Self.tooLarge }
    }
}
